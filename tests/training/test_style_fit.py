import cv2
import numpy as np

from support import faces
from tfface.models import Generator, StyleEncoder
from tfface.training.style_fit import fit_styles


def test_drawn_codes_reach_the_style_mlp_with_the_mean_and_covariance_of_real_ones():
    clean = faces(30)
    target = np.stack([cv2.GaussianBlur(face, (0, 0), 3) // (1 + i % 3) for i, face in enumerate(clean)])
    generator, encoder = Generator(), StyleEncoder()
    codes = encoder(target).numpy()
    generator([target[:1], codes[:1]])
    before = generator.get_weights()

    fitted = fit_styles(generator, encoder, clean, target)
    kernel, bias = generator.style_mlp.hidden[0].get_weights()
    fitted_kernel, fitted_bias = fitted.style_mlp.hidden[0].get_weights()
    real = codes @ kernel + bias
    np.testing.assert_allclose(fitted_bias, real.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(fitted_kernel.T @ fitted_kernel, np.cov(real.T, bias=True), atol=1e-4)
    assert 2.5 < fitted.blur.sigmas.numpy()[4, 0] < 3.5
    np.testing.assert_array_equal(fitted.to_rgb.kernel, generator.to_rgb.kernel)
    np.testing.assert_equal(generator.get_weights(), before)
