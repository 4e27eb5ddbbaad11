"""`fit_linear` with losses over groups and with learned parameters, against other libraries."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import sympy as sp
from lifelines import CoxPHFitter
from lifelines.datasets import load_rossi
from scipy import sparse
from scipy.optimize import approx_fprime
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import symloss as sl
from symloss.errors import InputError, SeparationError, SingularDesignError
from symloss.integrations.scipy import LinearObjective, fit_linear
from symloss.integrations.scores.loss import ScoreLoss
from symloss.integrations.sklearn import LinearRegressor
from symloss_kernels import cox, cox_breslow, cross_entropy, mse, ordered_logit

rng = np.random.default_rng(0)
ROSSI = load_rossi()
COVARIATES, SURVIVAL = ROSSI.drop(columns=["week", "arrest"]), (ROSSI.week, ROSSI.arrest)
X = rng.normal(size=(600, 3))
LATENT = X @ [1, -0.5, 0] + rng.logistic(size=600)


def assert_close(result, expected, rtol=1e-5):
    np.testing.assert_allclose(result, expected, rtol=rtol)


@pytest.mark.slow
def test_cox_gives_lifelines_estimates():
    fit = fit_linear(cox, COVARIATES, SURVIVAL)
    options = {"precision": 1e-12, "r_precision": 1e-16}
    peer = CoxPHFitter().fit(ROSSI, "week", "arrest", fit_options=options)
    assert fit.names == list(peer.params_.index)
    assert_close(fit.coef, peer.params_)
    assert_close(fit.coef_stderr, peer.standard_errors_)
    assert_close([fit.log_likelihood, fit.aic], [peer.log_likelihood_, peer.AIC_partial_], 1e-10)
    assert fit.intercept == 0
    assert_close(fit.predict(COVARIATES), COVARIATES @ fit.coef)


@pytest.mark.parametrize("form", [lambda x: x, sparse.csr_array], ids=["frame", "sparse"])
def test_strata_give_statsmodels_estimates(form):
    design, offset = COVARIATES.drop(columns=["wexp", "mar"]), ROSSI.age**2 / 1000
    strata = ROSSI.wexp.map({0: "new", 1: "old"}) + ROSSI.mar.astype(str)
    fit = fit_linear(cox_breslow, form(design), SURVIVAL, groups=strata, offset=offset)
    peer = sm.PHReg(ROSSI.week, design, ROSSI.arrest, strata=strata, offset=offset).fit()
    assert_close(fit.coef, peer.params)
    assert_close(fit.covariance, peer.cov_params())
    assert_close(fit.log_likelihood, peer.llf, 1e-10)


def _tall_survival():
    own = np.random.default_rng(1)
    design = own.normal(size=(30_000, 2))
    time = np.ceil(20 * own.exponential(np.exp(-design @ [0.5, -0.3])))
    return design, (time, own.random(len(time)) < 0.7)


@pytest.fixture
def whole_calls(monkeypatch):
    """The kernel's methods that ran on all rows of the tall data."""
    calls, call = [], ScoreLoss._call

    def counted(self, method, scores, *rest):
        calls.extend([method] * (len(scores) == 30_000))
        return call(self, method, scores, *rest)

    monkeypatch.setattr(ScoreLoss, "_call", counted)
    return calls


def test_a_tall_fit_takes_few_gradients_of_all_rows_and_no_product(whole_calls):
    design, (time, event) = _tall_survival()
    # So far from 0, a column would cost an uncentred Hessian all its digits.
    fit = fit_linear(cox_breslow, design + np.array([1e8, 0]), (time, event))
    assert set(whole_calls) == {"grad", "value_and_grad"} and len(whole_calls) <= 8
    peer = sm.PHReg(time, design, event).fit()
    assert_close([fit.coef, fit.coef_stderr], [peer.params, peer.bse])


def test_a_row_far_out_gets_a_tall_fit_the_exact_hessian(whole_calls):
    design, y = _tall_survival()
    # It has next to no effect on the score, and a great one on the curvature.
    design[-1] = [300, 500]
    y[0][-1], y[1][-1] = np.median(y[0]), True
    fit = fit_linear(cox_breslow, design, y)
    assert "hvp" in whole_calls
    peer = sm.PHReg(y[0], design, y[1])
    assert_close(fit.covariance, np.linalg.inv(-peer.hessian(fit.coef)))


def test_conditional_logit_and_its_sandwich():
    sets = rng.permutation(np.repeat(np.arange(150), 4))
    utility = pd.Series(LATENT).groupby(sets)
    is_chosen = 1.0 * (utility.rank(ascending=False) == 1).to_numpy()
    fit = fit_linear(cross_entropy, X, label := _places(is_chosen, sets), groups=sets)
    model = ConditionalLogit(is_chosen, X, groups=sets)
    peer = model.fit(method="newton", disp=False)
    assert_close([fit.coef, fit.coef_stderr], [peer.params, peer.bse], 1e-4)

    slopes = np.array([model.score_grp(i, fit.coef) for i in range(150)])
    expected = fit.covariance @ slopes.T @ slopes @ fit.covariance * 150 / 149 * 599 / 597
    for options in {"stderr": "sandwich"}, {"clusters": -sets}:
        robust = fit_linear(cross_entropy, X, label, groups=sets, **options)
        assert_close(robust.covariance, expected)


def _places(is_chosen, sets):
    """For each sample, the place in its set of the one that was chosen."""
    place = pd.Series(sets).groupby(sets).cumcount()
    return (place * is_chosen).groupby(sets).transform("sum").to_numpy(int)


def test_a_group_s_weight_repeats_it():
    design, weight = COVARIATES[["age", "prio"]], 1 + ROSSI.wexp
    fit = fit_linear(cox_breslow, design, SURVIVAL, groups=ROSSI.wexp, sample_weight=weight)
    twice = pd.concat([ROSSI, ROSSI[ROSSI.wexp == 1].assign(wexp=2)], ignore_index=True)
    same = fit_linear(
        cox_breslow, twice[["age", "prio"]], (twice.week, twice.arrest), groups=twice.wexp
    )
    assert_close([fit.coef, fit.coef_stderr], [same.coef, same.coef_stderr])


def test_a_sandwich_within_a_group_says_why_there_is_none():
    fit = fit_linear(cox_breslow, COVARIATES, SURVIVAL, stderr="sandwich")
    assert fit.stderr is None and "needs more groups" in fit.stderr_note
    fit = fit_linear(cox_breslow, COVARIATES, SURVIVAL, clusters=ROSSI.age)
    assert fit.stderr is None and "`clusters` splits one" in fit.stderr_note


def test_faults_of_a_fit_over_groups_are_named():
    with pytest.raises(SingularDesignError, match=r"X\['wexp'\] does not vary"):
        fit_linear(cox_breslow, COVARIATES, SURVIVAL, groups=ROSSI.wexp)
    with pytest.raises(SeparationError, match="`arrest` runs to infinity"):
        fit_linear(cox_breslow, ROSSI[["age", "arrest"]], SURVIVAL)
    with pytest.raises(InputError, match=r"X\[5, 1\] is nan"):
        fit_linear(cox_breslow, COVARIATES.assign(age=ROSSI.age.drop(5)), SURVIVAL)
    with pytest.raises(InputError, match="`groups` has 431 ids for 432 samples"):
        fit_linear(cox_breslow, COVARIATES, SURVIVAL, groups=np.zeros(431))
    with pytest.raises(InputError, match="`groups` has another index"):
        fit_linear(cox_breslow, COVARIATES, SURVIVAL, groups=ROSSI.wexp.sort_values())
    with pytest.raises(InputError, match="`sample_weight` belongs to a whole group"):
        fit_linear(cox_breslow, COVARIATES, SURVIVAL, sample_weight=ROSSI.age)
    with pytest.raises(InputError, match="mse is no loss of rows"):
        fit_linear(mse, COVARIATES, ROSSI.week, groups=ROSSI.wexp)


def test_the_linear_estimator_fits_cox_s_model():
    y = ROSSI[["week", "arrest"]]
    model = LinearRegressor(cox_breslow, l2=0).fit(COVARIATES, y)
    fit = fit_linear(cox_breslow, COVARIATES, SURVIVAL)
    assert_close(model.coef_, fit.coef)
    assert_close(model.negative_loss(COVARIATES, y), -fit.loss)


@pytest.mark.parametrize("classes", [2, 4, 12])
def test_ordered_logit_gives_statsmodels_estimates(classes):
    level = np.digitize(LATENT, np.quantile(LATENT, np.linspace(0, 1, classes + 1)[1:-1] ** 1.5))
    fit, model = fit_linear(ordered_logit, X, level), OrderedModel(level, X, distr="logit")
    peer = model.fit(method="newton", disp=False)

    def natural(params):
        return np.r_[params[:3], model.transform_threshold_params(params)[1:-1]]

    assert fit.names[2:4] == ["score:x2", "cuts[0]"]
    assert_close(fit.estimates, natural(peer.params), 1e-4)
    slopes = approx_fprime(peer.params, natural)
    assert_close(fit.stderr**2, np.diag(slopes @ peer.cov_params() @ slopes.T), 1e-3)
    assert_close([fit.log_likelihood, fit.aic], [peer.llf, peer.aic], 1e-9)


def test_cut_points_take_up_a_shift_of_the_columns():
    level = np.digitize(LATENT, [-1, 1])
    fit, far = (fit_linear(ordered_logit, X + shift, level) for shift in (0, 1e4))
    assert_close(far.coef, fit.coef)
    assert_close(far.intercept, fit.intercept + np.array([0, 1e4, 1e4]) * fit.coef.sum())
    again = fit_linear(ordered_logit, X + 1e4, level, start=far)
    assert_close(again.estimates, far.estimates)
    assert_close(fit_linear(ordered_logit, X, level, cuts=[-2, 3]).estimates, fit.estimates)
    shares = np.cumsum(np.bincount(level))[:-1] / len(level)
    assert_close(fit_linear(ordered_logit, None, level).estimates, np.log(shares / (1 - shares)))


def test_faults_of_learned_vectors_are_named():
    level = np.digitize(LATENT, [-1, 1])
    with pytest.raises(SeparationError, match=r"`cuts\[0\]` runs to -infinity"):
        fit_linear(ordered_logit, X, level + 1)
    with pytest.raises(InputError, match="`linear` takes one or more of score"):
        fit_linear(ordered_logit, X, level, linear=("score", "cuts"))
    with pytest.raises(InputError, match="whole numbers"):
        fit_linear(ordered_logit, X, level - 1)


@pytest.mark.slow
def test_a_learned_number_is_a_constant():
    @sl.likelihood(wrt=("mean", "sigma"))
    def normal(mean: sl.Real, y: sl.Real, *, sigma: sl.Positive = 1.0):
        return sp.exp(-(((y - mean) / sigma) ** 2) / 2) / (sigma * sp.sqrt(2 * sp.pi))

    peer = sm.OLS(LATENT, sm.add_constant(X)).fit()
    for start in {}, {"sigma": 5}:
        fit = fit_linear(normal, X, LATENT, **start)
        assert_close(fit.estimates, [*peer.params, np.sqrt(peer.ssr / len(X))])
        assert_close(fit.log_likelihood, peer.llf, 1e-10)


@pytest.mark.slow
def test_a_learned_number_beside_groups():
    @sl.loss(wrt=("score", "spread"))
    def centred(score: sl.Vector[sl.Real], y: sl.Vector[sl.Real], *, spread: sl.Positive = 1.0):
        residual = y - score
        return sl.sum((residual - sl.mean(residual)) ** 2 / spread + sp.log(spread))

    ids = rng.integers(8, size=len(X))
    y = LATENT + 10 * ids
    fit = fit_linear(centred, X, y, groups=ids)
    peer = sm.OLS(y, np.c_[X, np.eye(8)[ids]]).fit()
    assert_close(fit.estimates, [*peer.params[:3], peer.ssr / len(X)])
    objective, x = LinearObjective(centred, X, y, groups=ids), rng.normal(size=4)
    assert_close(objective.hess(x), approx_fprime(x, lambda x: objective(x)[1]), 1e-3)
