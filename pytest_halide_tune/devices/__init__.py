"""What differs between cpu, opencl and cuda: target, identity and limits."""
