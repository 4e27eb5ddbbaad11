import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import sympy as sp
from lifelines.datasets import load_rossi
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.special import expit, gammaln
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import symloss as sl
import symloss_kernels as kernels
from symloss.errors import InputError, InputTypeError
from symloss.integrations.linear import fit as fitting
from symloss.integrations.linear.covariance import ModelCovariance
from symloss.integrations.scipy import (
    ConvergenceError,
    LinearObjective,
    SeparationError,
    SingularDesignError,
    fit_linear,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3))
SIGNAL = X @ [1.0, -0.5, 0.25]
REAL = SIGNAL + rng.standard_t(4, len(X))
BINARY = rng.random(len(X)) < expit(SIGNAL)
COUNTS = rng.poisson(np.exp(SIGNAL))
CLASSES = np.argmax(X + rng.gumbel(size=X.shape), axis=1)
WEIGHTS = rng.integers(0, 4, len(X))


def close(actual, expected, tolerance=1e-7):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_published_logit():
    data = sm.datasets.spector.load_pandas()
    fit = fit_linear(kernels.bce_with_logits, data.exog, data.endog)
    assert fit.coef == pytest.approx([2.82611, 0.09516, 2.37869], abs=1e-5)
    assert (fit.intercept, fit.loss) == pytest.approx((-13.02135, 12.88963), abs=1e-5)
    reference = sm.Logit(data.endog, sm.add_constant(data.exog)).fit(disp=0)
    close([fit.intercept_stderr, *fit.coef_stderr], reference.bse, 1e-5)


@pytest.mark.slow
def test_published_negative_binomial():
    data = sm.datasets.randhie.load_pandas()
    fit = fit_linear(kernels.negative_binomial, data.exog, data.endog)
    assert -fit.loss - gammaln(data.endog + 1).sum() == pytest.approx(-43383.66208, abs=1e-4)
    assert np.exp(-fit.intercept[1]) == pytest.approx(1.292953, abs=1e-6)


def test_published_weibull():
    data = load_rossi()
    features = data.drop(columns=["week", "arrest"])
    fit = fit_linear(kernels.weibull_aft, features, (data.week, data.arrest))
    assert fit.loss == pytest.approx(679.91656, abs=1e-5)
    found = fit.coef[0], fit.coef_stderr[0], fit.intercept[1]
    assert found == pytest.approx((0.27216, 0.13796, 0.33911), abs=1e-5)


def test_published_gamma():
    data = sm.datasets.scotland.load_pandas()
    fit = fit_linear(kernels.gamma, data.exog, data.endog)
    family = sm.families.Gamma(sm.families.links.Log())
    same_errors(fit, sm.GLM(data.endog, sm.add_constant(data.exog), family).fit(tol=1e-13))


def same_errors(fit, reference):
    np.testing.assert_allclose([fit.intercept, *fit.coef], reference.params, rtol=1e-5)
    np.testing.assert_allclose([fit.intercept_stderr, *fit.coef_stderr], reference.bse, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "y", "options", "family"),
    [
        ("mse", REAL, {}, sm.families.Gaussian()),
        ("sse", 1e9 + 1e3 * REAL, {}, sm.families.Gaussian()),
        ("gamma", 1e9 * np.exp(REAL / 3), {}, sm.families.Gamma(sm.families.links.Log())),
        ("tweedie", COUNTS * np.exp(REAL / 5), {}, sm.families.Tweedie(var_power=1.5)),
        ("tweedie", 3 * COUNTS, {"power": 1}, sm.families.Tweedie(var_power=1)),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
def test_an_open_dispersion_is_estimated(name, y, options, family):
    offset, kernel = X[:, 0] ** 2 / 10, getattr(kernels, name)
    fit = fit_linear(kernel, X, y, sample_weight=WEIGHTS, offset=offset, **options)
    rows = np.repeat(np.arange(len(X)), WEIGHTS)
    model = sm.GLM(y[rows], sm.add_constant(X[rows]), family, offset=offset[rows])
    same_errors(fit, model.fit(tol=1e-12))


def test_the_dispersion_of_a_tall_design_and_of_one_with_no_residuals():
    tall = np.random.default_rng(1).normal(size=(30_000, 3))
    design, y = tall[:, :2], tall.sum(axis=1)
    same_errors(fit_linear(kernels.mse, design, y), sm.OLS(y, sm.add_constant(design)).fit())
    fit = fit_linear(kernels.mse, design, y, fit_intercept=False)
    np.testing.assert_allclose(fit.coef_stderr, sm.OLS(y, design).fit().bse)
    assert fit_linear(kernels.gamma, X[:4], np.exp(REAL[:4])).coef_stderr is None


def test_a_dispersion_is_found_behind_any_statistic():
    @sl.likelihood
    def lognormal(location: sl.Real, y: sl.Positive):
        return sp.exp(-((sp.log(y) - location) ** 2) / 2) / (y * sp.sqrt(2 * sp.pi))

    fit = fit_linear(lognormal, X, np.exp(REAL / 9))
    same_errors(fit, sm.OLS(REAL / 9, sm.add_constant(X)).fit())


def test_a_likelihood_that_fixes_its_scale_keeps_it():
    # 1 / (π cosh r) is a density, whose best location depends on its scale.
    objective = LinearObjective(kernels.log_cosh, X, REAL)
    objective.loss.signature = replace(objective.loss.signature, likelihood=True)
    fit = fit_linear(kernels.log_cosh, X, REAL)
    factor = ModelCovariance(objective).at(objective.at(np.r_[fit.coef, fit.intercept])).factor
    design = np.c_[X, np.ones(len(X))]
    close(factor @ factor.T, np.linalg.inv(design.T / np.cosh(REAL - fit.predict(X)) ** 2 @ design))


def test_a_row_of_amounts_has_no_errors():
    @sl.likelihood
    def spherical(mean: sl.Vector[sl.Real], y: sl.Vector[sl.Real]):
        return sl.prod(sp.exp(-((y - mean) ** 2) / 2))

    assert fit_linear(spherical, X, np.c_[REAL, COUNTS]).coef_stderr is None


def test_weights_count_samples_and_the_offset_is_added():
    offset = rng.normal(size=len(X)) / 2
    fit = fit_linear(kernels.poisson, X, COUNTS, sample_weight=WEIGHTS, offset=offset)
    rows = np.repeat(np.arange(len(X)), WEIGHTS)
    family = sm.families.Poisson()
    reference = sm.GLM(COUNTS[rows], sm.add_constant(X[rows]), family, offset=offset[rows]).fit()
    close([fit.intercept, *fit.coef], reference.params)
    close([fit.intercept_stderr, *fit.coef_stderr], reference.bse, 1e-5)


@pytest.mark.parametrize("l2", [0.0, 3.0])
@pytest.mark.parametrize(("name", "y"), [("bce_with_logits", BINARY), ("cross_entropy", CLASSES)])
def test_matches_scikit_learn(name, y, l2):
    fit = fit_linear(getattr(kernels, name), X, y, l2=l2)
    reference = LogisticRegression(alpha=l2, tol=1e-12, max_iter=1000).fit(X, y)
    close(fit.coef, reference.coef_.squeeze(), 1e-5)
    close(fit.predict(X), reference.decision_function(X), 1e-5)
    assert fit.loss == pytest.approx(getattr(kernels, name)(fit.predict(X), y, reduction="sum"))


def test_softmax_errors_are_those_of_centred_scores():
    two = fit_linear(kernels.cross_entropy, X, BINARY)
    logit = fit_linear(kernels.bce_with_logits, X, BINARY)
    close(two.coef_stderr, [logit.coef_stderr / 2] * 2, 1e-5)


def test_several_linear_parameters():
    y = SIGNAL + np.exp(X[:, 0] / 2) * rng.normal(size=len(X))
    fit = fit_linear(kernels.gaussian, X, y, linear=("location", "log_scale"))
    assert np.all(abs(fit.coef - [[1, -0.5, 0.25], [0.5, 0, 0]]) < 4 * fit.coef_stderr)
    gradient = np.stack(kernels.gaussian.grad(*fit.predict(X).T, y))
    close(gradient @ sm.add_constant(X), 0, 1e-10)


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_matrix,
        sparse.coo_array,
        pd.DataFrame,
        lambda x: pd.DataFrame(x).astype("Float64"),
        lambda x: pd.DataFrame(x).astype(pd.SparseDtype(float, 0)),
        lambda x: np.asfortranarray(x, np.float32),
        np.ndarray.tolist,
    ],
)
def test_every_form_of_x_gives_the_same_fit(convert):
    rounded = np.round(X * 4) / 4
    expected = fit_linear(kernels.poisson, rounded, COUNTS)
    fit = fit_linear(kernels.poisson, convert(rounded), pd.Series(COUNTS))
    close(fit.coef, expected.coef)
    close(fit.coef_stderr, expected.coef_stderr)


def test_units_of_x_do_not_matter():
    scale, shift = np.array([1e-9, 1e9, 1]), np.array([0, 0, 1e9])
    expected = fit_linear(kernels.bce_with_logits, X, BINARY)
    fit = fit_linear(kernels.bce_with_logits, X * scale + shift, BINARY)
    close(fit.coef * scale, expected.coef, 1e-6)
    close(fit.coef_stderr * scale, expected.coef_stderr, 1e-5)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize("name", ["mse", "student_t", "l1", "laplace"])
def test_units_of_y_do_not_matter(name, scale):
    kernel = getattr(kernels, name)
    close(fit_linear(kernel, X, REAL * scale).coef / scale, fit_linear(kernel, X, REAL).coef, 1e-6)


def test_without_an_intercept():
    fit = fit_linear(kernels.mse, X, REAL + 3, fit_intercept=False)
    close(fit.coef, np.linalg.lstsq(X, REAL + 3)[0])
    assert fit.intercept == 0


def test_a_tall_design_with_a_rare_column():
    tall = rng.normal(size=(150_000, 4))
    y = rng.random(len(tall)) < expit(tall[:, 0])
    for last in (tall[:, -1].copy(), np.arange(len(tall)) < 3):
        tall[:, -1], y[:2] = last, [True, False]
        fit = fit_linear(kernels.bce_with_logits, tall, y)
        close((expit(fit.predict(tall)) - y) @ tall, 0, 1e-6)
        close(fit_linear(kernels.bce_with_logits, tall, y, stderr=False).coef, fit.coef)
        p, design = expit(fit.predict(tall)), sm.add_constant(tall)
        variance = np.linalg.inv(design.T * (p * (1 - p)) @ design).diagonal()
        np.testing.assert_allclose(fit.coef_stderr, np.sqrt(variance[1:]), rtol=1e-4)


def test_a_wide_design_needs_a_penalty_and_no_hessian(monkeypatch):
    expected = fit_linear(kernels.bce_with_logits, X, BINARY, l2=1)
    monkeypatch.setattr(fitting, "MAX_DENSE", 2)
    close(
        fit_linear(kernels.bce_with_logits, sparse.csr_array(X), BINARY, l2=1).coef, expected.coef
    )
    with pytest.raises(InputError, match="give a penalty"):
        fit_linear(kernels.bce_with_logits, X, BINARY)


def least_pinball(y, level):
    """By the dual linear program."""
    design = sm.add_constant(X).T
    return -linprog(-y, A_eq=design, b_eq=np.zeros(len(design)), bounds=(level - 1, level)).fun


@pytest.mark.parametrize("y", [REAL, COUNTS], ids=["real", "tied"])
@pytest.mark.parametrize("level", [0.5, 0.95])
def test_pinball_reaches_the_true_minimum(y, level):
    fit = fit_linear(kernels.pinball, X, y, level=level)
    assert fit.loss == pytest.approx(least_pinball(y, level), rel=1e-9)


@pytest.mark.parametrize("name", ["huber", "log_cosh"])
def test_a_smooth_loss_that_is_all_but_kinked(name):
    fit = fit_linear(getattr(kernels, name), X, REAL * 1e9)
    assert fit.loss == pytest.approx(2e9 * least_pinball(REAL, 0.5), rel=1e-7)


def test_penalised_hinge_is_the_support_vector_machine():
    signs = 2.0 * BINARY - 1
    reference = SVC(kernel="linear", C=0.5, tol=1e-9).fit(X, signs)
    close(fit_linear(kernels.hinge, X, signs, l2=2).coef, reference.coef_[0], 1e-5)


GROUP = np.arange(len(X)) < 20


@pytest.mark.parametrize(
    ("name", "design", "y"),
    [
        ("bce_with_logits", X, SIGNAL > 0),
        ("probit", X, SIGNAL > 0),
        ("focal", X, SIGNAL > 0),
        ("hinge", X, np.sign(SIGNAL)),
        ("squared_hinge", X, np.sign(SIGNAL)),
        ("bce_with_logits", np.c_[X, GROUP], BINARY | GROUP),
        ("bce_with_logits", np.c_[X, ~GROUP], BINARY | GROUP),
        ("bce_with_logits", X, np.ones(len(X))),
        ("poisson", np.c_[X, GROUP], COUNTS * ~GROUP),
        ("cross_entropy", X, np.where(X[:, 0] > 1, 2, BINARY)),
        ("cross_entropy", X, 2 * BINARY),
        ("negative_binomial", X, 1 + BINARY),
        ("nll", X, CLASSES),
    ],
)
def test_separation_is_reported(name, design, y):
    with pytest.raises(SeparationError):
        fit_linear(getattr(kernels, name), design, y)


def test_a_penalty_cures_separation_and_dependence():
    fit = fit_linear(kernels.bce_with_logits, np.c_[X, X[:, 0]], SIGNAL > 0, l2=1e-3)
    assert fit.coef[0] == pytest.approx(fit.coef[3])


@pytest.mark.parametrize("name", ["mse", "l1", "student_t"])
def test_a_singular_design_is_reported_with_its_columns(name):
    with pytest.raises(SingularDesignError, match=r"X\[:, 0\], X\[:, 2\], X\[:, 3\] are"):
        fit_linear(getattr(kernels, name), np.c_[X, X[:, 0] - 3 * X[:, 2]], REAL)
    with pytest.raises(SingularDesignError, match="the intercept"):
        fit_linear(getattr(kernels, name), np.c_[X, GROUP, ~GROUP], REAL)


def test_an_unbounded_likelihood_is_not_returned():
    with pytest.raises((ConvergenceError, SeparationError)):
        fit_linear(
            kernels.gaussian, np.c_[X, GROUP], REAL * ~GROUP, linear=("location", "log_scale")
        )


@pytest.mark.parametrize(
    ("name", "y", "options", "valid"),
    [
        ("bce_with_logits", BINARY, {"pos_weight": 1}, True),
        ("student_t", REAL, {"df": 2.5}, True),
        ("cross_entropy", CLASSES, {"ignore_index": -1}, True),
        ("bce_with_logits", BINARY, {"pos_weight": 2}, False),
        ("bce_with_logits", BINARY, {"l2": 1}, False),
        ("bce_with_logits", BINARY, {"sample_weight": WEIGHTS / 7}, False),
        ("cross_entropy", CLASSES, {"label_smoothing": 0.1}, False),
        ("cross_entropy", CLASSES, {"class_weight": [2, 2, 2]}, False),
        ("soft_cross_entropy", np.eye(3)[CLASSES], {"label_smoothing": 0.01}, False),
        ("poisson", COUNTS / (1 + WEIGHTS), {"sample_weight": 1 + WEIGHTS}, True),
        ("poisson", COUNTS / (1 + WEIGHTS), {}, False),
        ("bce_with_logits", expit(REAL), {}, False),
        ("bce_with_logits", BINARY, {"stderr": False}, False),
        ("mse", REAL, {}, True),
        ("mse", REAL, {"l2": 1}, False),
        ("gamma", np.exp(REAL), {"sample_weight": WEIGHTS / 7}, False),
        ("gamma", np.ones(len(X)), {}, False),
        ("huber", REAL, {}, False),
        ("huber", REAL, {"delta": 6}, False),
        ("log_cosh", REAL, {}, False),
        ("pseudo_huber", BINARY, {}, False),
        ("expectile", REAL, {"level": 0.6}, False),
        ("l1", REAL, {}, False),
        ("mse_of_sigmoid", BINARY, {}, False),
        ("focal", BINARY, {}, False),
        ("laplace", REAL, {}, False),
    ],
)
def test_standard_errors_only_where_valid(name, y, options, valid):
    fit = fit_linear(getattr(kernels, name), X, y, **options)
    assert (fit.coef_stderr is not None) == valid


@pytest.mark.parametrize("method", ["trust-exact", "trust-ncg"])
def test_the_objective_serves_minimize(method):
    objective = LinearObjective(pickle.loads(pickle.dumps(kernels.student_t)), X, REAL, l2=0.5)
    second = {"hess": objective.hess} if method == "trust-exact" else {"hessp": objective.hessp}
    found = minimize(objective, objective.x0, jac=True, method=method, **second)
    fit = fit_linear(kernels.student_t, X, REAL, l2=0.5)
    close(np.r_[objective.unpack(found.x)], np.r_[fit.coef, fit.intercept], 1e-5)


def spoiled(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("name", "design", "y", "options", "message"),
    [
        ("bce", X, BINARY, {}, "takes probabilities.*raw scores"),
        ("cosine_embedding", X, BINARY, {}, "several rows"),
        ("weibull_aft", X, COUNTS, {}, r"tuple \(time, event\)"),
        ("mse", X[:, 0], REAL, {}, r"\(n, p\)"),
        ("mse", X, REAL[:, None], {}, r"\(400, 1\)"),
        ("mse", X, REAL[1:], {}, "400 rows.*399"),
        ("mse", spoiled(X, (7, 1), np.nan), REAL, {}, r"X\[7, 1\] is nan"),
        ("mse", sparse.csr_array(spoiled(X, (7, 1), np.inf)), REAL, {}, r"X\[7, 1\] is inf"),
        ("mse", X, spoiled(REAL, 9, np.nan), {}, r"target\[9\] is nan"),
        ("poisson", X, spoiled(COUNTS, 399, -1), {}, r"target\[399\] is -1"),
        ("mse", X, REAL, {"offset": REAL[1:]}, "`offset` has shape"),
        ("mse", X, REAL, {"sample_weight": 0 * REAL}, "no sample"),
        ("mse", X, REAL, {"l2": -1}, "`l2`"),
        ("mse", X, REAL, {"alpha": 1}, "no parameter `alpha`"),
        ("gaussian", X, REAL, {"linear": "scale"}, "location, log_scale"),
        ("gaussian", X, REAL, {"linear": ("log_scale", "location")}, r"=\('location', 'log_sc"),
        ("gaussian", X, REAL, {"linear": ["location"] * 2}, r"write linear=\('location',\)"),
    ],
)
def test_bad_input_is_named(name, design, y, options, message):
    with pytest.raises((InputError, InputTypeError), match=message):
        fit_linear(getattr(kernels, name), design, y, **options)


def test_a_table_with_other_columns_is_not_read_by_position():
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    fit = fit_linear(kernels.mse, table, REAL)
    np.testing.assert_allclose(fit.predict(table), fit.predict(X))
    with pytest.raises(InputError, match=r"columns \['c', 'b', 'a'\]"):
        fit.predict(table[["c", "b", "a"]])


@pytest.mark.parametrize("index", [np.arange(len(X)), [f"id{i}" for i in range(len(X))]])
@pytest.mark.parametrize("name", ["y[0]", "y[1]", "sample_weight", "offset"])
def test_rows_in_another_order_are_not_paired_by_position(name, index):
    columns = {"y[0]": np.exp(REAL), "y[1]": BINARY, "sample_weight": WEIGHTS, "offset": SIGNAL}
    frame = pd.DataFrame(columns, index)

    def fit(design, changed):
        time, event, weight, offset = (changed if x == name else frame[x] for x in frame)
        options = {"sample_weight": weight, "offset": offset}
        return fit_linear(kernels.weibull_aft, design, (time, event), **options).coef

    shuffled = frame[name].sample(frac=1, random_state=0)
    for design in (pd.DataFrame(X, index), X):
        with pytest.raises(InputError, match=rf"(?=.*`{re.escape(name)}`).*another index"):
            fit(design, shuffled)
    close(fit(pd.DataFrame(X, index), shuffled.loc[index]), fit(X, frame[name].to_numpy()))


def test_a_default_index_is_no_label_of_other_rows():
    y = pd.Series(REAL).sample(300, random_state=0)
    close(
        fit_linear(kernels.mse, pd.DataFrame(X[y.index]), y).coef,
        fit_linear(kernels.mse, X[y.index], y.to_numpy()).coef,
    )
    with pytest.raises(InputError, match="`y` has another index than `X`"):
        fit_linear(kernels.mse, pd.DataFrame(X)[100:], y)


def test_categories_are_not_read_as_amounts():
    table = pd.DataFrame({"x": X[:, 0], "event": pd.Categorical(BINARY), "region": CLASSES})
    fit = fit_linear(kernels.mse, table.astype({"event": float}), REAL)
    table = table.astype({"event": int}).astype({"event": "category", "region": "category"})
    for refuse in (fit.predict, lambda table: fit_linear(kernels.mse, table, REAL)):
        with pytest.raises(InputTypeError, match=r"'region' of `X` is categorical.*get_dummies"):
            refuse(table)
    close(fit_linear(kernels.mse, table.astype({"region": float}), REAL).coef, fit.coef)
    coded = fit_linear(kernels.mse, pd.get_dummies(table, drop_first=True), REAL)
    design = sm.add_constant(np.c_[X[:, 0], BINARY, CLASSES == 1, CLASSES == 2])
    same_errors(coded, sm.OLS(REAL, design).fit())


def test_an_offset_with_the_parameters_names_is_read_by_name():
    offset = pd.DataFrame({"log_scale": X[:, 0] / 9, "location": SIGNAL})
    expected = fit_linear(kernels.gaussian, X, REAL, offset=np.c_[SIGNAL, X[:, 0] / 9])
    close(fit_linear(kernels.gaussian, X, REAL, offset=offset).coef, expected.coef)
