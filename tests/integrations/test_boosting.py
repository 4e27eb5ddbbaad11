"""LightGBM and XGBoost, each through the same tests wherever they promise the same."""

import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import sympy as sp
import xgboost as xgb
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_diabetes

import symloss as sl
import symloss_kernels as kernels
from symloss.errors import InputError, SymlossError
from symloss.integrations import lightgbm as symloss_lgb
from symloss.integrations import xgboost as symloss_xgb

with mock.patch.object(sys, "path", [str(Path(__file__).parent), *sys.path]):
    from boosters import LightGBM, XGBoost

rng = np.random.default_rng(0)
N = 1000
X = rng.normal(size=(N, 4)).astype(np.float32)
SIGNAL = X[:, 0] + np.sin(2 * X[:, 1], dtype=np.float64)
REAL = SIGNAL + 0.4 * rng.standard_t(4, N)
BINARY = 1.0 * (rng.random(N) < expit(3 * SIGNAL - 2))
CLASSES = np.argmax(3 * X[:, :3] + [0, 1, 2] + rng.gumbel(size=(N, 3)), axis=1)
COUNTS = rng.poisson(np.exp(2 * SIGNAL))
TIMES = np.exp(SIGNAL) * rng.weibull(2, N)
SURVIVAL = np.minimum(TIMES, 2), TIMES < 2
WEIGHTS = rng.uniform(0.2, 3, N)
FIT, HELD = slice(0, 700), slice(700, N)


@pytest.fixture(params=[LightGBM(), XGBoost()], ids=["lightgbm", "xgboost"])
def host(request):
    return request.param


def either(host, lightgbm, xgboost):
    return lightgbm if isinstance(host, LightGBM) else xgboost


def rows(y, which):
    return tuple(array[which] for array in y) if isinstance(y, tuple) else y[which]


def mean_loss(kernel, scores, y, **options):
    predictions = scores.T if len(kernel.signature.wrt) > 1 else [scores]
    return kernel(*predictions, *(y if isinstance(y, tuple) else [y]), **options)


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", ["bce_with_logits", "cross_entropy"])
def test_reproduces_the_built_in_model(host, name, weight, tmp_path):
    if name == "cross_entropy":
        y, objective = CLASSES, either(host, "multiclass", "multi:softprob")
    else:
        y, objective = BINARY, either(host, "binary", "binary:logistic")
    params = {"num_class": 3} if name == "cross_entropy" else {}
    built_in = host.native(objective, host.data(X, y, weight), params=params)
    booster = host.train(getattr(kernels, name), host.data(X, y, weight))
    loaded = host.reload(booster, tmp_path / "model.json")
    np.testing.assert_allclose(host.predict(loaded, X), host.raw(built_in, X), rtol=0, atol=1e-5)


@pytest.mark.parametrize("level", [None, 0.1, 0.9])
def test_piecewise_linear_losses_keep_up_with_the_built_in(host, level):
    X, y = load_diabetes(return_X_y=True)
    if level is None:
        kernel, options, objective = kernels.l1, {}, either(host, "l1", "reg:absoluteerror")
    else:
        kernel, options = kernels.pinball, {"level": level}
        objective = either(host, "quantile", "reg:quantileerror")
    params = {either(host, "alpha", "quantile_alpha"): level} if level else {}
    built_in = host.predict(host.native(objective, host.data(X, y), params=params), X)
    ours = host.predict(host.train(kernel, host.data(X, y), **options), X)
    assert kernel(ours, y, **options) < 1.05 * kernel(built_in, y, **options)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("name", ["mse", "l1", "huber", "student_t", "laplace"])
def test_finds_a_location_at_any_scale(host, name, scale):
    booster = host.train(getattr(kernels, name), host.data(X[FIT], (REAL[FIT] + 100) * scale))
    location = host.predict(booster, X[HELD]).reshape(300, -1)[:, 0] / scale - 100
    assert abs(location - SIGNAL[HELD]).mean() < 0.25 * SIGNAL.std()


@pytest.mark.parametrize(
    ("name", "y", "truth"),
    [
        ("poisson", COUNTS, 2 * SIGNAL),
        ("poisson", COUNTS / 1e6, 2 * SIGNAL - np.log(1e6)),
        ("gamma", TIMES**2, 2 * SIGNAL),
        ("weibull_aft", SURVIVAL, SIGNAL),
    ],
)
def test_finds_a_logarithm(host, name, y, truth):
    booster = host.train(getattr(kernels, name), host.data(X[FIT], rows(y, FIT)))
    scores = host.predict(booster, X[HELD]).reshape(300, -1)[:, 0]
    assert np.median(abs(scores - truth[HELD])) < 0.3 * truth.std()


@pytest.mark.parametrize(
    ("name", "y"),
    [
        ("focal", BINARY),
        ("mse_of_sigmoid", BINARY),
        ("hinge", 2 * BINARY - 1),
        ("soft_cross_entropy", np.eye(2)[BINARY.astype(int)] * 0.8 + 0.1),
    ],
)
def test_classifies_with_any_curvature(host, name, y):
    scores = host.predict(host.train(getattr(kernels, name), host.data(X[FIT], y[FIT])), X[HELD])
    labels = scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)
    # The majority class agrees with the best rule on 0.7 of the samples.
    assert np.mean(labels == (SIGNAL[HELD] > 2 / 3)) > 0.9


@sl.loss
def shortage(stock: sl.Real, demand: sl.Real, price: sl.Positive, *, cost: sl.Positive):
    return sp.Max(price * (demand - stock), cost * (stock - demand))


def test_a_loss_of_the_users_own_with_a_cost_for_each_row(host):
    price = np.where(X[:, 3] > 0, 4.0, 1 / 4)
    booster = host.train(shortage, host.data(X, (REAL, price)), cost=1)
    is_covered = host.predict(booster, X) > REAL
    assert is_covered[price > 1].mean() == pytest.approx(0.8, abs=0.05)
    assert is_covered[price < 1].mean() == pytest.approx(0.2, abs=0.05)
    with pytest.raises(SymlossError, match="needs its parameter `cost`"):
        host.train(shortage, host.data(X, (REAL, price)))


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize(
    ("name", "y", "count"),
    [("mse", REAL / 1e4, 1), ("l1", REAL + 50, 1), ("weibull_aft", SURVIVAL, 2)],
)
def test_the_metric_is_the_saved_models_loss(host, name, y, count, has_offset, tmp_path):
    kernel, log = getattr(kernels, name), {}
    offset = (X[:, :count].squeeze() / 4 * np.std(y)).astype(np.float32) if has_offset else None
    offsets = [None if offset is None else offset[part] for part in (FIT, HELD)]
    train, valid = (
        host.data(X[part], rows(y, part), WEIGHTS[part], part_offset)
        for part, part_offset in zip((FIT, HELD), offsets, strict=True)
    )
    booster = host.train(kernel, train, 1000, valid=valid, log=log, stop=3)
    history = log["held"][name]
    assert 5 < len(history) == np.argmin(history) + 4 < 1000
    scores = host.predict(host.reload(booster, tmp_path / "model.json"), X[HELD], offsets[1])
    loss = mean_loss(kernel, scores, rows(y, HELD), sample_weight=WEIGHTS[HELD])
    assert min(history) == pytest.approx(loss, rel=1e-4)
    for data, given in zip((train, valid), offsets, strict=True):
        np.testing.assert_array_equal(host.offset_of(data), given)


@pytest.mark.parametrize("name", ["mse", "l1"])
def test_training_continues_from_a_model(host, name):
    kernel, y = getattr(kernels, name), REAL + 50
    whole = host.train(kernel, host.data(X, y), 20)
    half = {either(host, "init_model", "xgb_model"): host.train(kernel, host.data(X, y), 10)}
    continued = host.train(kernel, host.data(X, y), 10, **half)
    expected = kernel(host.predict(whole, X), y)
    assert kernel(host.predict(continued, X), y) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize(
    ("name", "y", "lightgbm", "xgboost"),
    [
        ("poisson", COUNTS, "poisson", "count:poisson"),
        ("gamma", TIMES, "gamma", "reg:gamma"),
        ("bce_with_logits", BINARY, "binary", "binary:logistic"),
        ("cross_entropy", CLASSES, "multiclass", "multi:softmax"),
        ("l1", REAL + 50, "l1", "reg:absoluteerror"),
    ],
)
def test_training_continues_a_built_in_model(host, name, y, lightgbm, xgboost, is_file, tmp_path):
    kernel, log, path = getattr(kernels, name), {}, tmp_path / "earlier.json"
    params = {"num_class": 3} if y is CLASSES else {}
    earlier = host.native(either(host, lightgbm, xgboost), host.data(X, y), 5, params)
    if isinstance(host, XGBoost):
        # This leaves the objective's metric in the model's configuration.
        earlier.eval(host.data(X, y))
    before = host.raw(earlier, X)
    earlier.save_model(path)
    model = {either(host, "init_model", "xgb_model"): path if is_file else earlier}
    data, valid = host.data(X, y), host.data(X, y)
    booster = host.train(kernel, data, 1, {"learning_rate": 1e-5}, valid, log, **model)
    scores = host.predict(host.reload(booster, tmp_path / "model.json"), X)
    np.testing.assert_allclose(scores, before, atol=1e-3)
    assert log["held"] == {name: [pytest.approx(kernel(scores, y), 1e-5)]}
    np.testing.assert_array_equal(host.raw(earlier, X), before)


def test_xgboost_refits_leaves_by_the_settings_that_a_model_hands_on():
    host, log = XGBoost(), {}
    frame = pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical(CLASSES)})
    data = xgb.DMatrix(frame, COUNTS, enable_categorical=True)
    forest = host.native("count:poisson", data, 2, {"num_parallel_tree": 3})
    with pytest.raises(InputError, match=r"refit.*num_parallel_tree"):
        host.train(kernels.l1, data, 2, {"num_parallel_tree": 1}, xgb_model=forest)
    earlier = host.native("count:poisson", data, 2)
    booster = host.train(kernels.l1, data, 2, valid=data, log=log, xgb_model=earlier)
    assert log["held"]["l1"][-1] == pytest.approx(kernels.l1(booster.predict(data), COUNTS), 1e-5)


@pytest.mark.parametrize("has_own_start", [False, True])
def test_one_offset_for_each_row_goes_to_the_first_parameter(host, has_own_start):
    offset = (X[:, 3] / 2).astype(np.float32)
    table = np.column_stack([offset, 0 * offset])
    params = either(host, {"boost_from_average": False}, {"base_score": 0}) if has_own_start else {}
    scores = []
    for given in (offset, table):
        data = host.data(X, REAL, offset=given)
        scores.append(host.predict(host.train(kernels.gaussian, data, 5, params), X, table))
        np.testing.assert_array_equal(host.offset_of(data), given)
    np.testing.assert_array_equal(*scores)
    with pytest.raises(InputError, match=r"`offset` has shape \(1000,\).*\(1000, 3\)"):
        host.train(kernels.cross_entropy, host.data(X, CLASSES, offset=offset))


def test_a_label_of_one_column_is_that_column(host):
    data_set = getattr(host.adapter, either(host, "Dataset", "DMatrix"))

    def scores(kernel, y):
        return host.predict(host.train(kernel, data_set(X, y), 3), X)

    for column in (REAL[:, None], pd.DataFrame({"y": REAL})):
        np.testing.assert_array_equal(scores(kernels.mse, column), scores(kernels.mse, REAL))
    columns, kernel = tuple(x[:, None] for x in SURVIVAL), kernels.weibull_aft
    np.testing.assert_array_equal(scores(kernel, columns), scores(kernel, SURVIVAL))


def test_xgboost_holds_rows_of_targets_as_they_are():
    np.testing.assert_array_equal(symloss_xgb.DMatrix(X, X[:, :2]).get_label(), X[:, :2])


@sl.loss
def window(prediction: sl.Real, lower: sl.Real, upper: sl.Real):
    return prediction**2 + (upper - lower)


def test_equal_observations_stay_equal(host):
    data, metric = host.data(X, (TIMES, TIMES)), host.adapter.Metric(window)
    if isinstance(host, LightGBM):
        part = data.construct().subset(range(10)).construct()
    else:
        part = data.slice(range(10))
    assert metric(np.zeros(N), data)[1] == metric(np.zeros(10), part)[1] == 0
    data.set_label((TIMES + 1, TIMES + 3))
    assert metric(np.zeros(N), data)[1] == pytest.approx(2, 1e-14)


@pytest.mark.parametrize(("name", "offset"), [("l1", None), ("mse", SIGNAL)])
def test_edited_leaves_leave_the_names_alone(host, name, offset, tmp_path):
    names = ["größe", "年齢", "🙂", r"C\users"]
    frame = pd.DataFrame(X, columns=names)
    booster = host.train(getattr(kernels, name), host.data(frame, REAL, offset=offset), 2)
    assert (
        booster.feature_name() if isinstance(host, LightGBM) else booster.feature_names
    ) == names


@pytest.mark.parametrize("name", ["pinball", "expectile"])
def test_a_built_in_metric_takes_its_setting_and_sees_the_saved_model(host, name):
    params = either(
        host,
        {"metric": "quantile", "alpha": 0.9},
        {"eval_metric": "quantile", "quantile_alpha": 0.9},
    )
    data, valid = (host.data(X[part], REAL[part] + 9, WEIGHTS[part]) for part in (FIT, HELD))
    booster = host.train(getattr(kernels, name), data, 8, params, valid, log := {}, level=0.9)
    scores = host.predict(booster, X[HELD])
    expected = kernels.pinball(scores, REAL[HELD] + 9, level=0.9, sample_weight=WEIGHTS[HELD])
    assert len(log["held"]["quantile"]) == 8
    assert log["held"]["quantile"][-1] == pytest.approx(expected, 1e-4)
    assert host.offset_of(valid) is None


def test_a_booster_that_is_kept_for_training_never_has_stale_scores():
    host, y = LightGBM(), REAL * 1e4
    with pytest.raises(InputError, match=r"refit.*keep_training_booster.*init_model"):
        host.train(kernels.l1, host.data(X, y), 5, keep_training_booster=True)
    # At this scale its leaves would be refitted too, but they need not be.
    booster = host.train(kernels.huber, host.data(X, y), 5, keep_training_booster=True)
    (result,) = booster.eval_train(symloss_lgb.Metric(kernels.huber))
    assert result[2] == pytest.approx(kernels.huber(booster.predict(X), y))


def test_a_data_set_serves_twice_and_nothing_to_split_leaves_the_start(host):
    data = host.data(X, pd.Series(REAL + 50))
    first, second = (host.predict(host.train(kernels.l1, data, 5), X) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    params = {either(host, "min_gain_to_split", "gamma"): 1e9}
    for kernel, centre in ((kernels.mse, np.mean), (kernels.l1, np.median)):
        constant = host.predict(host.train(kernel, data, 3, params), X)
        np.testing.assert_allclose(constant, centre(REAL + 50), atol=0.01)


def test_dart_keeps_the_start(host):
    params = either(host, {"boosting": "dart"}, {"booster": "dart", "rate_drop": 0.2})
    booster = host.train(kernels.mse, host.data(X, REAL + 1000), 20, params)
    assert host.predict(booster, X).mean() == pytest.approx(REAL.mean() + 1000, abs=0.05)


def test_extra_arrays_follow_their_rows_into_folds(host):
    order, params = rng.permutation(N), {host.count_name: 2}
    fit, held = np.sort(order[:700]), np.sort(order[700:])
    kernel = kernels.weibull_aft
    folded = host.cv(kernel, host.data(X, SURVIVAL, WEIGHTS), [(order[:700], order[700:])], params)
    train = host.data(X[fit], rows(SURVIVAL, fit), WEIGHTS[fit])
    scores = host.predict(host.native(host.adapter.Objective(kernel), train, 5, params), X[held])
    expected = mean_loss(kernel, scores, rows(SURVIVAL, held), sample_weight=WEIGHTS[held])
    assert folded == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("name", "y"), [("focal", BINARY), ("cross_entropy", CLASSES)])
def test_estimators_clone_pickle_and_match_the_native_interface(host, name, y):
    kernel = getattr(kernels, name)
    objective, metric = host.adapter.Objective(kernel), host.adapter.Metric(kernel)
    model = host.classifier(objective=objective, n_estimators=10, **host.params)
    if isinstance(host, LightGBM):
        model = clone(model.set_params(metric="None"))
        held = {"eval_X": X[HELD], "eval_y": y[HELD], "eval_sample_weight": [WEIGHTS[HELD]]}
        held["eval_metric"] = metric
    else:
        model = clone(model.set_params(eval_metric=metric, base_score=0.5))
        held = {"eval_set": [(X[HELD], y[HELD])], "sample_weight_eval_set": [WEIGHTS[HELD]]}
        held["verbose"] = False
    model.fit(X[FIT], y[FIT], sample_weight=WEIGHTS[FIT], **held)
    model = pickle.loads(pickle.dumps(model))
    scores = host.raw(model, X[HELD])
    (log,) = model.evals_result_.values()
    assert log[name][-1] == pytest.approx(
        kernel(scores, y[HELD], sample_weight=WEIGHTS[HELD]), 1e-4
    )
    params = {host.count_name: 3} if scores.ndim > 1 else either(host, {}, {"base_score": 0})
    native = host.native(objective, host.data(X[FIT], y[FIT], WEIGHTS[FIT]), 10, params)
    np.testing.assert_allclose(host.predict(native, X[HELD]), scores, atol=1e-5)


def test_the_hessian_is_exact_where_it_is_sound_and_positive_everywhere(host):
    scores = np.linspace(-6, 6, N)
    gradient, curvature = host.adapter.Objective(kernels.bce_with_logits)(
        BINARY, scores / 6, WEIGHTS
    )
    exact = kernels.bce_with_logits.grad_hess(scores / 6, BINARY, reduction="none")
    np.testing.assert_allclose([gradient, curvature], WEIGHTS * np.array(exact), rtol=1e-14)
    gradient, curvature = host.adapter.Objective(kernels.focal, gamma=3)(BINARY, scores)
    exact = kernels.focal.grad_hess(scores, BINARY, gamma=3, reduction="none")
    np.testing.assert_allclose(gradient, exact[0], rtol=1e-14)
    assert exact[1].min() < 0 < curvature.min()


def test_an_objective_refuses_a_start_that_is_out_of_reach(host):
    objective, y = host.adapter.Objective(kernels.mse), REAL + 1e4
    with pytest.raises(InputError, match=r"too far.*\.train.*starting_score") as error:
        host.regressor(objective=objective, **host.params).fit(X, y)
    assert str(error.value).endswith(either(host, "`init_score`", "`base_margin`"))
    start = objective.starting_score(y)
    booster = host.native(objective, host.data(X, y, offset=np.full(N, start)))
    assert abs(host.predict(booster, X, np.full(N, start)) - y).mean() < 0.5


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("l1", REAL, r"piecewise linear.*\.train"),
        ("gaussian", REAL, "set `num_(class|target)` to 2"),
        ("cross_entropy", CLASSES, "the number of classes"),
        ("weibull_aft", TIMES, "a tuple as its label"),
        ("hinge", BINARY, r"-1 or \+1"),
        ("bce", BINARY, "raw scores"),
    ],
)
def test_an_objective_refuses_what_it_cannot_do(host, name, y, message):
    with pytest.raises(InputError, match=message):
        host.native(host.adapter.Objective(getattr(kernels, name)), host.data(X, y))


@pytest.mark.parametrize(
    ("name", "y", "lightgbm", "xgboost", "message"),
    [
        ("focal", BINARY, {"metrics": "auc,binary_logloss"}, {"eval_metric": "logloss"}, "misread"),
        ("focal", BINARY, {"application": "binary"}, {"objective": "binary:logistic"}, "objective"),
        ("poisson", COUNTS, {"metric": ["mse"]}, {"eval_metric": ["rmse"]}, "misread"),
        ("focal", BINARY, {"pos_bagging_fraction": 0.5}, {"huber_slope": 2}, "ignored"),
        ("focal", BINARY, {"neg_subsample": 0.5}, {"lambdarank_unbiased": True}, "ignored"),
        ("l1", REAL, {"mc": [-1, 0, 0, 0]}, {"monotone_constraints": (-1,)}, "refit.*monotone"),
        ("cross_entropy", CLASSES, {"num_class": 2}, {"num_class": 2}, "K = 2"),
        ("focal", BINARY, {"unbalance": True}, {"scale_pos_weight": 10}, "ignored.*pos_weight"),
        ("pinball", REAL, {"alpha": 0.9}, {"quantile_alpha": [0.1, 0.9]}, "ignored"),
        ("nll", CLASSES, {}, {}, "without end"),
        ("hinge_embedding", 2 * BINARY - 1, {}, {}, "without end"),
    ],
)
def test_train_refuses_what_would_go_wrong(host, name, y, lightgbm, xgboost, message):
    with pytest.raises(SymlossError, match=message):
        host.train(getattr(kernels, name), host.data(X, y), 2, either(host, lightgbm, xgboost))


def test_a_result_that_is_not_finite_stops_training(host):
    objective = host.adapter.Objective(kernels.mse)
    objective(REAL, SIGNAL)
    with pytest.raises(InputError, match="not finite"):
        objective(REAL, np.where(np.arange(N) == 5, np.nan, SIGNAL))


def test_xgboost_stops_early_on_the_users_metric_if_there_is_one():
    host, log = XGBoost(), {}
    train, valid = (host.data(X[part], BINARY[part]) for part in (FIT, HELD))
    params = {"eval_metric": "auc"}
    booster = host.train(kernels.focal, train, 200, params, valid, log, stop=3)
    assert list(log["held"]) == ["focal", "auc"]
    assert booster.best_iteration == np.argmax(log["held"]["auc"])


@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "scipy"])
def test_a_missing_framework_gives_the_command(name):
    code = f"import sys; sys.modules[{name!r}] = None; import symloss.integrations.{name}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install" in result.stderr
    assert f"[{name}]" in result.stderr
