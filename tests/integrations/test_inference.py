"""`fit_linear`'s errors and likelihoods against statsmodels, and its hard fits against SciPy."""

import pickle
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import sympy as sp
from scipy import sparse, stats
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime

import symloss as sl
import symloss_kernels as kernels
from symloss.emit.module import load, module_source
from symloss.errors import FitError, InputError
from symloss.integrations.linear.bounded import Link
from symloss.integrations.scipy import (
    LinearFit,
    LinearObjective,
    SeparationError,
    SingularDesignError,
    fit_linear,
)
from symloss.ir.graph import Type
from symloss.ir.methods import METHODS
from symloss.ir.serialise import flatten
from symloss.runtime.kernel import _unpickle

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(500, 2)), columns=["age", "dose"])
SIGNAL = X.to_numpy() @ [0.5, -0.25]
REAL = SIGNAL + rng.normal(size=500)
COUNTS = rng.poisson(np.exp(SIGNAL))
VISITS = sm.datasets.randhie.load_pandas().data[::10]
FEATURES, ZEROS = VISITS[["lncoins", "idp", "physlm", "disea"]], VISITS[["lpi", "hlthg"]]
CLUSTERS = np.arange(len(VISITS)) // 7


@sl.likelihood(wrt=("logit_pi", "log_rate"))
def zero_inflated(logit_pi: sl.Real, log_rate: sl.Real, y: sl.Count):
    rate, pi = sp.exp(log_rate), 1 / (1 + sp.exp(-logit_pi))
    poisson = rate**y * sp.exp(-rate) / sp.factorial(y)
    return sp.Piecewise((pi + (1 - pi) * sp.exp(-rate), sp.Eq(y, 0)), ((1 - pi) * poisson, True))


@sl.likelihood(wrt=("mu", "sigma"))
def normal(mu: sl.Real, sigma: sl.Positive, y: sl.Real):
    return sp.exp(-(((y - mu) / sigma) ** 2) / 2) / (sigma * sp.sqrt(2 * sp.pi))


@sl.likelihood(wrt=("mu", "sigma", "xi"))
def gev(mu: sl.Real, sigma: sl.Positive, xi: sl.Real, y: sl.Real):
    t = (1 + xi * (y - mu) / sigma) ** (-1 / xi)
    return t ** (xi + 1) * sp.exp(-t) / sigma


@sl.likelihood(wrt=("log_sigma", "xi"))
def pareto(log_sigma: sl.Real, xi: sl.Real, y: sl.Positive):
    sigma = sp.exp(log_sigma)
    return (1 + xi * y / sigma) ** (-1 / xi - 1) / sigma


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=1e-12)


def same_covariance(actual, expected):
    scale = np.outer(*[np.sqrt(np.diag(expected))] * 2)
    np.testing.assert_allclose(actual / scale, np.asarray(expected) / scale, atol=1e-4)


def same_inference(kernel, design, y, model, to_theirs=lambda x: (x, np.ones(len(x)))):
    """`to_theirs` gives statsmodels' parameters, and their slopes in ours."""
    for ours, theirs in [
        ({}, {}),
        ({"stderr": "sandwich"}, {"cov_type": "HC0"}),
        ({"clusters": CLUSTERS}, {"cov_type": "cluster", "cov_kwds": {"groups": CLUSTERS}}),
    ]:
        fit = fit_linear(kernel, design, y, **ours)
        estimates, slopes = to_theirs(fit.estimates)
        reference = model.fit(estimates * 1.01, method="newton", disp=0, **theirs)
        close(estimates, reference.params)
        close([fit.log_likelihood, fit.aic], [reference.llf, reference.aic], 1e-10)
        same_covariance(fit.covariance * np.outer(slopes, slopes), reference.cov_params())
    return fit


def test_logit_is_statsmodels():
    y = VISITS.mdvis > 0
    fit = same_inference(
        kernels.bce_with_logits, FEATURES, y, sm.Logit(y, sm.add_constant(FEATURES))
    )
    assert fit.names == ["intercept", *FEATURES]


def test_poisson_is_statsmodels():
    model = sm.Poisson(VISITS.mdvis, sm.add_constant(FEATURES))
    same_inference(kernels.poisson, FEATURES, VISITS.mdvis, model)
    fit, reference = fit_linear(kernels.poisson, FEATURES, VISITS.mdvis), model.fit(disp=0)
    close(fit.intervals(0.9), reference.conf_int(0.1))


@pytest.mark.slow
def test_the_negative_binomial_is_statsmodels():
    def with_alpha(x):
        alpha = np.exp(-x[-1])
        return np.r_[x[:-1], alpha], np.r_[np.ones(len(x) - 1), -alpha]

    model = sm.NegativeBinomialP(VISITS.mdvis, sm.add_constant(FEATURES))
    fit = same_inference(kernels.negative_binomial, FEATURES, VISITS.mdvis, model, with_alpha)
    assert fit.names[-2:] == ["log_mean:disea", "log_size"]


@pytest.mark.slow
def test_the_zero_inflated_poisson_with_two_designs_is_statsmodels():
    model = sm.ZeroInflatedPoisson(VISITS.mdvis, sm.add_constant(FEATURES), sm.add_constant(ZEROS))
    # Its own Hessian has zeros between the two designs, so this differentiates its score.
    model.hessian = lambda params: approx_fprime(params, model.score, centered=True)
    designs = {"log_rate": FEATURES, "logit_pi": ZEROS}
    fit = same_inference(zero_inflated, designs, VISITS.mdvis, model)
    assert fit.names[:4] == [
        *(f"logit_pi:{x}" for x in ["intercept", *ZEROS]),
        "log_rate:intercept",
    ]


def test_least_squares_has_students_intervals_and_a_weighted_sandwich():
    design, weight = sm.add_constant(X), np.random.default_rng(1).random(500)
    close(fit_linear(kernels.mse, X, REAL).intervals(), sm.OLS(REAL, design).fit().conf_int())
    fit = fit_linear(kernels.mse, X, REAL, sample_weight=weight, stderr="sandwich")
    same_covariance(fit.covariance, sm.WLS(REAL, design, weight).fit(cov_type="HC0").cov_params())


def test_clusters_take_any_ids_and_skip_samples_of_no_weight():
    ids, kept = np.arange(500) % 23, np.arange(500) % 23 > 2
    expected = fit_linear(kernels.huber, X[kept], REAL[kept], clusters=ids[kept])
    names = [f"site {i}" for i in ids]
    fit = fit_linear(kernels.huber, sparse.csr_array(X), REAL, sample_weight=kept, clusters=names)
    close(fit.covariance, expected.covariance)
    assert fit.stderr_note == "sandwich over 20 clusters"


def test_the_sandwich_of_a_tall_design_and_of_classes():
    tall = np.random.default_rng(2).normal(size=(30_000, 3))
    design, y, ids = tall[:, :2], tall.sum(axis=1) > 0, np.arange(30_000) % 999
    options = {"cov_type": "cluster", "cov_kwds": {"groups": ids}}
    reference = sm.Logit(y, sm.add_constant(design)).fit(disp=0, **options)
    fit = fit_linear(kernels.cross_entropy, design, y, clusters=ids)
    close(2 * fit.stderr, np.tile(reference.bse, 2), 1e-4)
    close(fit.aic, reference.aic)
    assert fit.names[2:4] == ["logits[0]:x1", "logits[1]:intercept"]


@pytest.mark.parametrize(
    ("name", "y", "options", "errors", "likelihood"),
    [
        ("huber", REAL, {}, "not a likelihood: give `stderr=", "not a likelihood"),
        ("l1", REAL, {"stderr": "sandwich"}, "kink", "not a likelihood"),
        ("poisson", COUNTS, {"l2": 1}, "penalty", "No AIC"),
        ("poisson", COUNTS, {"sample_weight": abs(REAL)}, "not a whole number", "AIC"),
        ("poisson", COUNTS / 3, {}, "sandwich", "distribution of whole numbers"),
        ("bce_with_logits", REAL > 0, {"pos_weight": 2}, "these parameters", "these parameters"),
    ],
)
def test_a_result_says_what_it_lacks(name, y, options, errors, likelihood):
    fit = fit_linear(getattr(kernels, name), X, y, **options)
    assert fit.covariance is fit.stderr is fit.intervals() is None
    *_, first, second = str(fit.summary()).splitlines()
    assert likelihood in first
    assert errors in second


def test_the_summary_has_the_figures_and_keeps_names_as_text():
    fit = fit_linear(kernels.poisson, X.set_axis(["<b>$a$", "年\n"], axis=1), COUNTS)
    reference = sm.Poisson(COUNTS, sm.add_constant(X.to_numpy())).fit(disp=0)
    name, *cells = str(fit.summary()).splitlines()[4].split()
    expected = [reference.params, reference.bse, reference.tvalues, reference.pvalues]
    expected = [*(x[0] for x in expected), *reference.conf_int()[0]]
    assert name == "intercept"
    assert list(map(float, cells)) == pytest.approx(expected, abs=0.005)
    assert "年\\n" in str(fit.summary())
    assert "&lt;b&gt;<span>$</span>a" in fit.summary()._repr_html_()


def test_a_result_outlives_its_data_and_a_pickle():
    y = COUNTS.copy()
    fit = fit_linear(kernels.poisson, X, y, offset=SIGNAL)
    y[:] = 0
    copy = pickle.loads(pickle.dumps(fit))
    expected = stats.poisson.logpmf(COUNTS, np.exp(copy.predict(X, SIGNAL))).sum()
    close([fit.log_likelihood, copy.log_likelihood], expected, 1e-10)


@pytest.mark.slow
def test_a_stored_kernel_has_the_whole_likelihood():
    @sl.likelihood(requires=lambda heads, tosses: heads <= tosses)
    def coins(logit: sl.Real, heads: sl.Count, tosses: sl.Count):
        p = sl.sigmoid(logit)
        return sp.binomial(tosses, heads) * p**heads * (1 - p) ** (tosses - heads)

    formula = coins.kernel.formula_for(METHODS["value"], Type.FLOAT64)
    generated = load(module_source(formula, ""))
    for kernel in coins, generated, pickle.loads(pickle.dumps(generated)):
        fit = fit_linear(kernel, X, (COUNTS, COUNTS + 2))
        expected = stats.binom.logpmf(COUNTS, COUNTS + 2, expit(fit.predict(X))).sum()
        close([fit.log_likelihood, fit.aic], [expected, 6 - 2 * expected], 1e-12)


def test_a_kernel_of_format_1_says_why_it_has_no_likelihood():
    formula = kernels.poisson.formula
    fit = fit_linear(_unpickle(1, formula.signature, flatten(formula.nodes), ""), X, COUNTS)
    assert fit.log_likelihood is None and fit.aic is None
    assert "poisson was stored by an earlier symloss" in str(fit.summary())


def test_a_fit_that_an_earlier_release_pickled_still_predicts():
    fit = LinearFit.__new__(LinearFit)
    state = {"coef": np.array([1.0, 2.0]), "_weights": np.array([[1.0, 2.0, 3.0]])}
    fit.__setstate__(state | {"_columns": ["age", "dose"]})
    close(fit.predict(X), X.age + 2 * X.dose + 3)


def test_each_parameter_has_its_own_design():
    designs = {"log_scale": sparse.csr_array(X[["dose"]]), "location": X[["age"]]}
    fit = fit_linear(kernels.gaussian, designs, REAL)
    assert fit.names == [
        "location:intercept",
        "location:age",
        "log_scale:intercept",
        "log_scale:x0",
    ]
    close([*fit.coef["location"], *fit.coef["log_scale"]], fit.estimates[1::2])
    location, log_scale = fit.predict(designs).T
    slopes = kernels.gaussian.grad(location, log_scale, REAL)
    assert abs(slopes[0] @ X.age) + abs(slopes[1] @ X.dose) < 1e-10
    close(fit.log_likelihood, stats.norm.logpdf(REAL, location, np.exp(log_scale)).sum(), 1e-10)
    with pytest.raises(InputError, match="dict with the keys"):
        fit.predict(X)


@pytest.mark.parametrize("nothing", [None, X[[]], np.empty((500, 0)), {}])
def test_no_design_at_all(nothing):
    fit = fit_linear(kernels.poisson, nothing, COUNTS)
    assert fit.names == ["log_mean"]
    close([fit.intercept, *fit.stderr], [np.log(COUNTS.mean()), COUNTS.sum() ** -0.5])
    close(fit.predict(nothing), fit.intercept)


def test_a_constant_may_be_bounded():
    fit, logged = fit_linear(normal, X, 1e4 * REAL), fit_linear(kernels.gaussian, X, 1e4 * REAL)
    sigma = np.exp(logged.intercept[1])
    close([fit.intercept[1], fit.predict(X)[0, 1]], sigma)
    close(fit.stderr, logged.stderr * [1, 1, 1, sigma])
    close(fit.intervals()[-1], np.exp(logged.intervals()[-1]))
    close(fit.log_likelihood, logged.log_likelihood, 1e-10)
    with pytest.raises(InputError, match="`sigma` of normal takes numbers above 0"):
        fit_linear(normal, {"sigma": X}, REAL)
    share = fit_linear(kernels.bce, None, REAL > 1)
    p = np.mean(REAL > 1)
    close([share.intercept, share.intercept_stderr], [p, np.sqrt(p * (1 - p) / 500)])


@pytest.mark.parametrize("link", [Link(2, np.inf), Link(-np.inf, 2), Link(-1, 3)])
def test_a_link_has_its_inverse_and_derivatives(link):
    low, middle, high = link(0.7 + 1e-4 * np.arange(-1, 2))
    close(link.inverse(middle), 0.7)
    close(link.derivatives(0.7), [(high - low) / 2e-4, (high - 2 * middle + low) / 1e-8])


SHAPES = [-0.3, -0.1, 0.0, 0.2, 0.5]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")
def test_extreme_value_fits_reach_scipys_optimum():
    nile = sm.datasets.nile.load_pandas().data.volume
    best = stats.genextreme.fit(nile, 0.1, loc=850, scale=150)
    close(fit_linear(gev, None, nile).estimates, [*best[1:], -best[0]], 1e-3)
    for seed, xi in enumerate(SHAPES):
        for location, scale in [(0, 1), (900, 150), (-3, 0.01)]:
            y = stats.genextreme.rvs(-xi, location, scale, 1000, random_state=seed)
            best = stats.genextreme.fit(y, -xi, loc=location, scale=scale)
            gain = fit_linear(gev, None, y).log_likelihood + stats.genextreme.nnlf(best, y)
            assert -1e-8 < gain < 0.01
            y = stats.genpareto.rvs(xi, 0, scale, 1000, random_state=seed)
            best = stats.genpareto.fit(y, xi, floc=0, scale=scale)
            gain = fit_linear(pareto, None, y).log_likelihood + stats.genpareto.nnlf(best, y)
            assert -1e-8 < gain < 0.01
    y = stats.genextreme.rvs(0.3, 20 * SIGNAL, 2, random_state=0)
    fit = fit_linear(gev, X, y)
    assert np.all(abs(fit.estimates - [0, 10, -5, 2, -0.3]) < 4 * fit.stderr)
    with pytest.raises(FitError, match="inside the support"):
        fit_linear(pareto, None, abs(REAL), start=[0, -0.9])


@pytest.mark.slow
def test_a_mixture_leaves_its_saddle():
    @sl.likelihood(wrt=("a", "b", "share"))
    def mixture(
        a: sl.Real, b: sl.Real, share: Annotated[sl.Real, sl.Interval(0, 1)], y: sl.Positive
    ):
        return share * sp.exp(a - y * sp.exp(a)) + (1 - share) * sp.exp(b - y * sp.exp(b))

    draws = np.random.default_rng(3)
    for mean, ratio, share in [(1, 5, 0.5), (1e4, 10, 0.2), (1e-3, 20, 0.9), (1, 0.1, 0.3)]:
        is_first = draws.random(500) < share
        y = draws.exponential(mean * np.where(is_first, 1, ratio))
        a, b = np.full((2, 500), -np.log([[mean], [mean * ratio]]))
        shares = np.full(500, share)
        assert fit_linear(mixture, None, y).loss < mixture(a, b, shares, y, reduction="sum")
        # With a design for one component, the two labellings are different minima.
        y = y * np.exp(-2 * SIGNAL * is_first)
        truth = mixture(a + 2 * SIGNAL, b, shares, y, reduction="sum")
        assert fit_linear(mixture, X, y).loss < truth


def test_a_start_chooses_among_minima():
    y = np.r_[REAL[:260], 1e3 + REAL[260:]]
    assert abs(fit_linear(kernels.student_t, None, y, df=0.5).intercept[0]) < 1
    fit = fit_linear(kernels.student_t, None, y, df=0.5, start={"location": 1e3})
    assert abs(fit.intercept[0] - 1e3) < 1


def test_every_form_of_start_gives_the_same_fit():
    design = X.add([1e6, 0])
    expected = fit_linear(kernels.poisson, design, COUNTS)
    null = fit_linear(kernels.poisson, None, COUNTS)
    labelled = pd.Series(expected.estimates, expected.names)[::-1]
    for start in (expected, null, labelled, {"age": 1}, {"log_mean": 60}, [0, 0, 0]):
        close(fit_linear(kernels.poisson, design, COUNTS, start=start).coef, expected.coef)


def test_a_relation_is_a_support():
    @sl.likelihood(requires=lambda low, y: low < y)
    def shifted(low: sl.Real, y: sl.Real):
        return (y - low) ** 3 * sp.exp(low - y) / 6

    y = stats.gamma.rvs(4, -20, size=300, random_state=0)
    close(
        fit_linear(shifted, None, y).intercept,
        stats.gamma.fit(y, 4, fa=4, fscale=1, loc=-20)[1],
        1e-4,
    )


def test_a_parameter_that_runs_away_is_named_after_few_passes(monkeypatch):
    passes, at = [], LinearObjective.at

    def counted(self, x, **options):
        passes.append(x)
        return at(self, x, **options)

    monkeypatch.setattr(LinearObjective, "at", counted)
    fit_linear(kernels.negative_binomial, FEATURES, VISITS.mdvis)
    usual = len(passes)
    narrow = np.random.default_rng(0).binomial(8, 1 / (1 + np.exp(-SIGNAL)))
    with pytest.raises(SeparationError, match=r"as `log_size` runs to infinity\."):
        fit_linear(kernels.negative_binomial, X, narrow)
    assert len(passes) - usual < 2 * usual


def test_a_long_exponential_tail_with_a_minimum_at_its_end_is_no_asymptote():
    expected = fit_linear(kernels.poisson, X, COUNTS)
    for start in 10, 30:
        fit = fit_linear(kernels.poisson, X, COUNTS, start={"intercept": start})
        close(fit.estimates, expected.estimates)
    rare = fit_linear(kernels.bce_with_logits, None, [0, 1], sample_weight=[1e9, 1], start=[0])
    close(rare.intercept, np.log(1e-9))


def test_a_column_that_separates_or_repeats_is_named():
    closed = X.assign(closed=np.arange(500) < 20)
    with pytest.raises(SeparationError, match=r"as `closed` runs to -infinity\."):
        fit_linear(kernels.poisson, closed, COUNTS * ~closed.closed)
    with pytest.raises(SingularDesignError, match=r"X\['age'\], X\['months'\] are"):
        fit_linear(kernels.gaussian, X.assign(months=12 * X.age), REAL)


@pytest.mark.slow
def test_confounded_parameters_are_not_separation():
    @sl.likelihood(wrt=("score", "exposure"))
    def counts(score: sl.Real, exposure: sl.Positive, y: sl.Count):
        rate = sp.exp(score) * (1 + exposure)
        return rate**y * sp.exp(-rate) / sp.factorial(y)

    with pytest.raises(SingularDesignError, match="`score:intercept`, `exposure` are confounded"):
        fit_linear(counts, X, 3 * COUNTS)
    fit = fit_linear(counts, X, 3 * COUNTS, fit_intercept=False)
    close(fit.coef, fit_linear(kernels.poisson, X, COUNTS).coef)
    with pytest.raises(SeparationError, match=r"as `exposure` runs to 0\."):
        fit_linear(counts, X, COUNTS // 2, fit_intercept=False)


@pytest.mark.parametrize(
    ("design", "options", "message"),
    [
        ({"age": X}, {}, "location, log_scale, but its keys"),
        ({"location": X}, {"linear": "location"}, "leave out `linear`"),
        ({"location": X, "log_scale": X[1:]}, {}, r"`X\['log_scale'\]` has 499"),
        ({"location": X, "log_scale": X[::-1]}, {}, "another index"),
        ({"location": X, "log_scale": X.shift()}, {}, r"X\['log_scale'\]\[0, 0\] is nan"),
        (X, {"stderr": "robust"}, "sandwich"),
        (X, {"clusters": np.ones(500)}, "at least two"),
        (X, {"clusters": COUNTS[1:]}, r"shape \(499,\)"),
        (X, {"clusters": ["a", "b"] * 249 + [np.nan, "a"]}, r"clusters\[498\] is missing"),
        (X, {"clusters": pd.Series(COUNTS)[::-1]}, "another index"),
        (X, {"clusters": COUNTS, "stderr": False}, "`stderr` is False"),
        (X, {"start": {"scale": 1}}, "'scale'.*'log_scale'"),
        (X, {"start": [1, 2]}, "one number for each"),
        (X, {"start": {"log_scale": np.nan}}, "nan for `log_scale`"),
    ],
)
def test_bad_input_is_named(design, options, message):
    with pytest.raises(InputError, match=message):
        fit_linear(kernels.gaussian, design, REAL, **options)
