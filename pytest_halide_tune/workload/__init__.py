"""What a pipeline is run on: shapes, strides, scalars and data."""
