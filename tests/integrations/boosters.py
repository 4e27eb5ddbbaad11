"""LightGBM and XGBoost behind one interface, for tests of what both promise."""

import lightgbm as lgb
import numpy as np
import xgboost as xgb

from symloss.integrations import lightgbm as symloss_lgb
from symloss.integrations import xgboost as symloss_xgb


class LightGBM:
    adapter, params = symloss_lgb, {"verbose": -1, "num_threads": 1, "num_leaves": 8}
    count_name, regressor, classifier = "num_class", lgb.LGBMRegressor, lgb.LGBMClassifier

    def data(self, X, y, weight=None, offset=None):
        plain = not isinstance(y, tuple) and np.ndim(y) == 1
        return (lgb if plain else self.adapter).Dataset(X, y, weight=weight, init_score=offset)

    def train(self, kernel, data, rounds=60, params=(), valid=None, log=None, stop=0, **keywords):
        if valid is not None:
            keywords |= {"valid_sets": [valid], "valid_names": ["held"]}
            keywords["callbacks"] = [lgb.record_evaluation(log)]
            keywords["callbacks"] += [lgb.early_stopping(stop, verbose=False)] if stop else []
        return self.adapter.train(kernel, self.params | dict(params), data, rounds, **keywords)

    def native(self, objective, data, rounds=60, params=()):
        return lgb.train(self.params | dict(params) | {"objective": objective}, data, rounds)

    def cv(self, kernel, data, folds, params):
        params = self.params | params | {"objective": self.adapter.Objective(kernel)}
        metric = self.adapter.Metric(kernel)
        results = lgb.cv(params, data, 5, folds=folds, feval=metric)
        return results[f"valid {metric.__name__}-mean"][-1]

    def predict(self, booster, X, offset=None):
        return booster.predict(X) + (0 if offset is None else offset)

    def raw(self, model, X):
        return model.predict(X, raw_score=True)

    def reload(self, booster, path):
        booster.save_model(path)
        return lgb.Booster(model_file=path)

    def offset_of(self, data):
        return data.get_init_score()


class XGBoost:
    adapter, params = symloss_xgb, {"nthread": 1, "max_depth": 3}
    count_name, regressor, classifier = "num_target", xgb.XGBRegressor, xgb.XGBClassifier

    def data(self, X, y, weight=None, offset=None):
        module = self.adapter if isinstance(y, tuple) else xgb
        return module.DMatrix(X, y, weight=weight, base_margin=offset, nthread=1)

    def train(self, kernel, data, rounds=20, params=(), valid=None, log=None, stop=0, **keywords):
        if valid is not None:
            keywords |= {"evals": [(valid, "held")], "evals_result": log, "verbose_eval": False}
            if stop:
                keywords["callbacks"] = [xgb.callback.EarlyStopping(rounds=stop, save_best=True)]
        return self.adapter.train(kernel, self.params | dict(params), data, rounds, **keywords)

    def native(self, objective, data, rounds=20, params=()):
        if callable(objective):
            return xgb.train(self.params | dict(params), data, rounds, obj=objective)
        return xgb.train(self.params | dict(params) | {"objective": objective}, data, rounds)

    def cv(self, kernel, data, folds, params):
        params = self.params | params | {"disable_default_eval_metric": 1}
        objective, metric = self.adapter.Objective(kernel), self.adapter.Metric(kernel)
        results = xgb.cv(params, data, 5, folds=folds, obj=objective, custom_metric=metric)
        return results[f"test-{metric.__name__}-mean"].iloc[-1]

    def predict(self, booster, X, offset=None):
        return booster.predict(xgb.DMatrix(X, base_margin=offset, nthread=1)).astype(float)

    def raw(self, model, X):
        is_booster = isinstance(model, xgb.Booster)
        return model.predict(xgb.DMatrix(X, nthread=1) if is_booster else X, output_margin=True)

    def reload(self, booster, path):
        booster.save_model(path)
        return xgb.Booster({"nthread": 1}, model_file=path)

    def offset_of(self, data):
        return data.get_base_margin() if data.get_base_margin().size else None
