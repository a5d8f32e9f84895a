import math

import numpy as np
import pytest

from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError


@pytest.mark.parametrize(
    ("value", "options"), [(0, {}), (1, {"whole": True}), (np.float32(0.5), {"above": True})]
)
def test_numbers_in_range_pass_and_others_are_named(value, options):
    require_number("x", value, 0, 1, **options)
    with pytest.raises(InputError, match=r"expected x to be .* up to 1, got"):
        require_number("x", value + 2, 0, 1, **options)


@pytest.mark.parametrize(
    ("value", "options"),
    [
        (math.nan, {}),
        (True, {}),
        ("1", {}),
        (None, {}),
        (-1e-9, {}),
        (1.0, {"whole": True}),
        (0, {"above": True}),
    ],
)
def test_what_is_no_such_number_is_refused(value, options):
    with pytest.raises(InputError, match="expected x"):
        require_number("x", value, 0, 1, **options)
