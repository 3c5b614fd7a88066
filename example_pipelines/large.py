"""Presets whose inputs take over 128 MB, which no card's L2 cache holds. They run only if this file is named."""

import halide as hl
from bilateral_grid_generator import BilateralGrid
from conv_layer_generator import ConvLayer
from downsample_generator import Downsample
from gaussian_generator import Gaussian
from gaussian_pyramid_generator import GaussianPyramid
from local_laplacian_generator import LocalLaplacian
from max_pool_generator import MaxPool
from sum_reduction_generator import SumReduction

hl.alias(bilateral_grid_large={"scale": 4})(BilateralGrid)
hl.alias(conv_layer_large={"scale": 80})(ConvLayer)
hl.alias(downsample_large={"scale": 3})(Downsample)
hl.alias(gaussian_large={"scale": 3})(Gaussian)
hl.alias(gaussian_pyramid_large={"scale": 3})(GaussianPyramid)
hl.alias(local_laplacian_large={"scale": 5})(LocalLaplacian)
hl.alias(max_pool_large={"scale": 12})(MaxPool)
hl.alias(sum_reduction_large={"scale": 10})(SumReduction)
