from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.record import KERNELS, Entry, Fix, Releases, aten

FIX = Fix(
    id="unbacked-fft",
    symptom="torch.fft does not compile with a data-dependent batch or length",
    errors=(GUARD_ERROR,),
    cause=(
        "The transforms ask whether a length is positive and whether to pad or to cut. Their meta kernels resize a "
        "tensor, which asks whether it is empty."
    ),
    change=(
        "Assert a positive length at run time, pad and then cut, and take the layout from a sample of concrete sizes."
    ),
    workaround=(
        "Some of the guards are in C++ composite kernels, which Python kernels stand in for. Their repair belongs in "
        "the C++."
    ),
    affected=Releases("2.9"),
    patches=(
        Entry(KERNELS, "meta_overrides.fft:c2c", aten("_fft_c2c.default")),
        Entry(KERNELS, "meta_overrides.fft:c2r", aten("_fft_c2r.default")),
        Entry(KERNELS, "meta_overrides.fft:r2c", aten("_fft_r2c.default")),
        Entry(
            KERNELS,
            "meta_overrides.fft:transform",
            aten("fft_fft.default fft_ifft.default fft_rfft.default fft_ihfft.default"),
        ),
        Entry(KERNELS, "meta_overrides.fft:from_half_spectrum", aten("fft_irfft.default fft_hfft.default")),
        Entry(
            KERNELS,
            "meta_overrides.fft:transform_2d",
            aten("fft_fft2.default fft_ifft2.default fft_rfft2.default fft_ihfft2.default"),
        ),
        Entry(KERNELS, "meta_overrides.fft:from_half_spectrum_2d", aten("fft_irfft2.default fft_hfft2.default")),
        Entry(
            KERNELS,
            "meta_overrides.fft:transform_nd",
            aten("fft_fftn.default fft_ifftn.default fft_rfftn.default fft_ihfftn.default"),
        ),
        Entry(KERNELS, "meta_overrides.fft:from_half_spectrum_nd", aten("fft_irfftn.default fft_hfftn.default")),
    ),
)
