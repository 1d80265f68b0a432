"""scikit-learn's own checks of an estimator. docs/reference/forecaster.md lists the exceptions."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

import jwerm

OF_BOTH = {
    "check_do_not_raise_errors_in_init_or_set_params": "A horizon makes another class at once.",
    "check_fit1d": "A flat X is one feature.",
    "check_fit2d_predict1d": "A flat X is one row, if it has a value for each feature.",
    "check_estimators_empty_data_messages": "With no features, the level alone is forecast.",
    "check_supervised_y_no_nan": "A target that is not finite is one that is not yet known.",
    "check_dtype_object": "A cell that is no number raises a ValueError, and not a TypeError.",
}
IN_ORDER = "Rows follow each other in time, so each forecast depends on how far ahead it is."
AGEING = "A row with no weight still ages the past, and a repeated row is a later one."
EXCEPTIONS = {
    "squared": {
        "check_methods_sample_order_invariance": IN_ORDER,
        "check_methods_subset_invariance": IN_ORDER,
    },
    "multinomial": {
        "check_sample_weight_equivalence_on_dense_data": AGEING,
        "check_sample_weight_equivalence_on_sparse_data": AGEING,
    },
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("loss", EXCEPTIONS)
def test_a_forecaster_fails_only_the_checks_that_it_means_to(loss):
    results = check_estimator(jwerm.Forecaster(loss=loss), on_fail=None)
    failed = {own["check_name"]: own["exception"] for own in results if own["status"] == "failed"}
    assert failed.keys() == (OF_BOTH | EXCEPTIONS[loss]).keys(), failed
    assert len(results) > 50
