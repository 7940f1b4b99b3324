import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from sr_plugins.models.forest import LinearForestRegressor
from sr_plugins.runtime import threads

METHODS = {
    "rf": {"growth": "greedy", "refinement": None},
    "adrf": {"refinement": None},
    "gr": {"refinement": "global"},
    "agr": {},
}


def make_nonlinear_data(seed, samples=6000):
    """Return samples with three outputs that no single linear model fits."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(samples, 5))
    y = np.column_stack([abs(x[:, 0] - x[:, 1]), x[:, 2] * x[:, 3], np.tanh(2 * x[:, 4])])
    return x, y + rng.normal(0, 0.05, y.shape)


def fit_forest(*data, **settings):
    return LinearForestRegressor(random_state=0, **settings).fit(*(data or make_nonlinear_data(0)))


def build_design_matrix(forest, x):
    """Build the matrix of equation 4, which the solver never builds."""
    trees, rows = forest.forest_.trees, np.column_stack([x - forest.centre_, np.ones(len(x))])
    blocks = []
    for pairs, thresholds in zip(trees.pairs, trees.thresholds, strict=True):
        node, sample = np.ones(len(x), int), np.arange(len(x))
        for _ in range(trees.depth):
            first, second = rows[sample, pairs[node].T]
            node = 2 * node + (first - second > thresholds[node])
        blocks += [rows * (node == end)[:, None] for end in np.unique(node)]
    return np.hstack(blocks)


@parametrize_with_checks(
    [
        LinearForestRegressor(),
        *(LinearForestRegressor(3, max_depth=2, min_samples_leaf=4, **m) for m in METHODS.values()),
    ]
)
def test_scikit_learn_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["rf", "adrf"])
def test_depth_zero_is_ridge_regression(method):
    x, y = make_nonlinear_data(0)
    x, y = x + 1000, y + x[:, :3] - 500
    predicted = fit_forest(x, y, max_depth=0, alpha=900, **METHODS[method]).predict(x)
    np.testing.assert_allclose(predicted, Ridge(900).fit(x, y).predict(x), atol=1e-3)


@pytest.mark.parametrize("method", ["gr", "agr"])
def test_refinement_solves_the_papers_equation(method):
    x, y = make_nonlinear_data(0, 1500)
    size = {"n_estimators": 4, "max_depth": 2}
    start = fit_forest(x, y, **size, refinement=None).predict(x) if method == "agr" else y.mean(0)
    forest = fit_forest(x, y, **size, refinement_alpha=30, max_iter=200, **METHODS[method])
    matrix = build_design_matrix(forest, x)
    penalty = np.diag(np.tile([30.0] * 5 + [1e-9], matrix.shape[1] // 6))
    weights = np.linalg.solve(matrix.T @ matrix + penalty, matrix.T @ (y - start))
    np.testing.assert_allclose(forest.predict(x), start + matrix @ weights, atol=3e-3)


def test_each_idea_of_the_paper_helps_a_shallow_forest():
    scores = {
        name: fit_forest(max_depth=3, **m).score(*make_nonlinear_data(1))
        for name, m in METHODS.items()
    }
    assert 0.5 < scores["rf"] < scores["adrf"] < min(scores["gr"], scores["agr"])
    assert scores["agr"] > 0.9


def test_the_linear_criterion_finds_better_splits():
    settings = {"n_estimators": 2, "max_depth": 2, "split_pairs": 10}
    plain, linear = (
        fit_forest(criterion=c, **settings).score(*make_nonlinear_data(1))
        for c in ("variance", "linear")
    )
    assert linear > plain + 0.02


def test_the_forest_is_the_mean_of_its_trees():
    forest, x = fit_forest(max_depth=3), make_nonlinear_data(1, 100)[0]
    trees = forest.predict_trees(x)
    assert trees.shape == (15, 100, 3)
    assert trees.std(0).mean() > 0.05
    np.testing.assert_allclose(trees.mean(0), forest.predict(x), atol=1e-4)


def test_no_leaf_has_too_few_samples():
    x, y = make_nonlinear_data(0)
    forest = fit_forest(x, y, n_estimators=3, max_depth=9, min_samples_leaf=50, split_samples=20)
    sizes = build_design_matrix(forest, x)[:, 5::6].sum(0)
    assert len(sizes) == len(forest.forest_.leaves) > 150
    assert sizes.min() >= 50


def test_wide_constant_and_repeated_columns():
    x = np.random.default_rng(0).normal(size=(3000, 37))
    x[:, 5], x[:, 6] = 3, x[:, 7]
    y = x @ np.random.default_rng(1).normal(size=(37, 21))
    assert fit_forest(x, y, max_depth=2, alpha=0, refinement_alpha=0).score(x, y) > 0.9999


def test_threads_do_not_change_the_forest():
    with threads.limit_threads(1):
        single_threaded = fit_forest(max_depth=3)
    np.testing.assert_array_equal(
        fit_forest(max_depth=3).forest_.leaves, single_threaded.forest_.leaves
    )


def test_the_monitor_can_end_the_fit():
    x, y = make_nonlinear_data(0)
    stopped = LinearForestRegressor(random_state=0).fit(x, y, lambda done, total: done == 3)
    assert stopped.n_iter_ == 3
    np.testing.assert_array_equal(
        stopped.predict(x), fit_forest(max_depth=2, refinement=None).predict(x)
    )


@pytest.mark.parametrize(
    "setting",
    [
        {"growth": "fast"},
        {"refinement": "agr"},
        {"max_depth": 16},
        {"alpha": -1},
        {"split_pairs": 0},
    ],
)
def test_invalid_parameter_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fit_forest(**setting)
