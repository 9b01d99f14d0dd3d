"""Faster ways to compute a layer, from PyTorch's own kernels. Lowered code calls these by name."""

from nnspec.lowering.kernels.convolution import add_bias, convolve, convolve_as_product
from nnspec.lowering.kernels.dropout import drop_out
from nnspec.lowering.kernels.fourier import convolve_waves
from nnspec.lowering.kernels.inside import Inside
from nnspec.lowering.kernels.layout import flatten
from nnspec.lowering.kernels.maxima import halve, rectify
from nnspec.lowering.kernels.narrow import convolve_and_halve
from nnspec.lowering.kernels.normalization import normalize
from nnspec.lowering.kernels.products import affine

KERNELS = {
    kernel.__name__: kernel
    for kernel in (
        Inside,
        add_bias,
        affine,
        convolve,
        convolve_and_halve,
        convolve_as_product,
        convolve_waves,
        drop_out,
        flatten,
        halve,
        normalize,
        rectify,
    )
}
