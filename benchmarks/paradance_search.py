"""ParaDance's search for a formula's weights. It pins old libraries, so it runs in an environment of its own.

python paradance_search.py INPUT.npz OUTPUT.npz TRIALS

ParaDance's own user-level AUC calls scikit-learn once for each user, which takes too long for hundreds of
trials. So its search gets the same quick GAUC as ours, and one trial with its own evaluator is timed apart.
"""

import os
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import paradance

given, trials = dict(np.load(sys.argv[1])), int(sys.argv[3])
os.chdir(tempfile.mkdtemp())
names = [f"p{k}" for k in range(given["train"].shape[1])]


def calculator(split):
    return paradance.Calculator(pd.DataFrame(given[split].astype(float), columns=names), names)


def scores(split, weights):
    on = calculator(split)
    on.get_overall_score(weights)
    return np.log(on.df["overall_score"].to_numpy())


class Search(paradance.MultipleObjective):
    def evaluate_custom_weights(self, weights):
        self.calculator.get_overall_score(weights)
        values = self.calculator.df["overall_score"].to_numpy()
        gauc = 0.5 + np.sign(values[given["first"]] - values[given["second"]]) @ given["gains"]
        self.tried.append((gauc, list(weights)))
        return [gauc]


found, start = {}, time.perf_counter()
# Its two forms: the product of p ** a, and the product of (1 + b p) ** a.
for first_order in False, True:
    settings = {"first_order": first_order, "power": True, "dirichlet": False, "power_lower_bound": 0}
    search = Search(calculator("train"), "maximize", "targets[0]", weights_num=len(names), **settings)
    search.tried = []
    search.optimize(trials // 2)
    best = max(search.tried)[1]
    found |= {f"{split}_{first_order:d}": scores(split, best) for split in ("validation", "test")}
seconds = time.perf_counter() - start

own = calculator("train")
own.get_overall_score(best)
start = time.perf_counter()
for labels in given["labels"].T:
    own.df["label"], own.df["user"] = labels, given["users"]
    own.df["both"] = (own.df.groupby("user")["label"].transform("nunique") > 1).astype(int)
    own.calculate_wuauc(target_column="label", mask_column="both", groupby="user")
np.savez(sys.argv[2], seconds=seconds, own_trial_seconds=time.perf_counter() - start, **found)
