from itertools import permutations

import cvxpy as cp
import numpy as np
import pytest
from helpers import command_json, mean_ap, shared, toy, unit
from sklearn.linear_model import Ridge

import dxm
from dxm._estimator import parameters
from dxm._estimator.flags import FELL_BACK
from dxm._runtime.tasks import map_tasks
from dxm._slim2 import algorithm, compression, tasks
from dxm._slim2.algorithm import CodeProblem, Retrieval
from dxm._slim2.estimator import CoupledDictionaries
from dxm._solvers.dictionary_learning import update_atoms
from dxm._solvers.group_lasso import group_lasso

SMALL = {"n_atoms": 7, "max_iter": 4, "tol": 0, "coupling": 0.4, "mapping_penalty": 0.3}


def solved(cost, constraints=()):
    return cp.Problem(cp.Minimize(cost), list(constraints)).solve(cp.CLARABEL)


@pytest.mark.parametrize("coupling", [0.5, 1e-4], ids=["by descent", "by the active set"])
def test_the_codes_of_scdl_are_the_lassos(coupling):
    rng = np.random.default_rng(0)
    mappings = dict.fromkeys("ab", np.eye(12))
    problem = CodeProblem.of("a", unit(rng.normal(size=(12, 5))), mappings, coupling, 0.02)
    targets = problem.targets(rng.normal(size=(6, 5)), {})
    coded, codes = problem.solve_by_row(targets), cp.Variable(targets.shape)
    squares = cp.sum_squares(codes @ np.linalg.cholesky(problem.hessian))
    cost = squares - 2 * cp.sum(cp.multiply(codes, targets)) + 0.02 * cp.sum(cp.abs(codes))
    least = solved(cost)
    codes.value = coded.codes
    assert (cost.value, coded.uncertified) == (pytest.approx(least, abs=1e-6), 0)


def fit_keeping_codes(model, features, labels, monkeypatch):
    """The last round's codes, in the order of the shards."""
    codes, sums = {m: [] for m in features}, CodeProblem.sums

    def keep(problem, rows, coded, others):
        codes[problem.modality].append(coded.codes)
        return sums(problem, rows, coded, others)

    monkeypatch.setattr(CodeProblem, "sums", keep)
    model.fit(features, labels)
    return {m: blocks[-len(blocks) // model.n_iter_ :] for m, blocks in codes.items()}


@pytest.fixture
def a_shard_for_each_class(monkeypatch):
    monkeypatch.setattr(compression, "SHARD_BYTES", 0)


@pytest.mark.parametrize("method", ["slim2", "scdl"])
def test_the_objective_is_equation_4_and_never_rises(method, monkeypatch, a_shard_for_each_class):
    features, names = toy(60, widths=(12, 8, 5))
    member = (names[:, None] == np.unique(names)) | (np.random.default_rng(0).random((60, 3)) < 0.1)
    penalty = {"image": 0.2, "text": 0.1, "audio": 0.3}
    options = SMALL | {"penalty": penalty, "preprocess": "unit"}
    model = dxm.SliM2(compress=False, **options) if method == "slim2" else dxm.SCDL(**options)
    blocks = fit_keeping_codes(model, features, member, monkeypatch)
    codes, total = {m: np.vstack(parts) for m, parts in blocks.items()}, 0
    for m, x in features.items():
        if method == "slim2":
            rows = np.vstack(
                [(unit(x) / np.sqrt(member.sum(1))[:, None])[inside] for inside in member.T]
            )
            total += penalty[m] * sum(
                len(a) ** 0.5 * np.linalg.norm(a, axis=0).sum() for a in blocks[m]
            )
        else:
            rows = unit(x)
            total += penalty[m] * np.abs(codes[m]).sum()
        total += ((rows - codes[m] @ model.dictionaries_[m]) ** 2).sum() + 0.3 * (
            model.mappings_[m] ** 2
        ).sum()
        assert np.linalg.norm(model.dictionaries_[m], axis=1).max() <= 1 + 1e-12
    for m, n in permutations(features, 2):
        total += 0.4 * ((codes[n] - codes[m] @ model.mappings_[m]) ** 2).sum()
    assert model.objective_[-1] == pytest.approx(total, rel=1e-10)
    assert len(model.objective_) == 4
    assert (np.diff(model.objective_) < 0).all()


@pytest.mark.parametrize("seed", range(8))
def test_the_a_step_matches_a_conic_solver(seed):
    rng = np.random.default_rng(seed)
    n, penalty, coupling = (
        rng.choice([1, 4, 30]),
        10 ** rng.uniform(-2, 1),
        10 ** rng.uniform(-2, 0),
    )
    rows, atoms = rng.normal(size=(n, 5)), unit(rng.normal(size=(9, 5)))
    atoms[1], atoms[2] = atoms[0], 0
    mappings = {m: rng.normal(size=(9, 9)) / 3 for m in "abc"}
    others = {m: rng.normal(size=(n, 9)) for m in "bc"}

    def cost(a):
        links = [
            cp.sum_squares(b - a @ mappings["a"]) + cp.sum_squares(a - b @ mappings[m])
            for m, b in others.items()
        ]
        return (
            cp.sum_squares(rows - a @ atoms)
            + coupling * sum(links)
            + penalty * cp.sum(cp.norm(a, axis=0))
        )

    update = CodeProblem.of("a", atoms, mappings, coupling, penalty)
    for start in (None, np.zeros(9), 100 * rng.random(9)):
        solution = group_lasso(update.hessian, update.targets(rows, others), penalty, start)
        assert solution.violation < 1e-9
        assert cost(solution.codes).value == pytest.approx(
            solved(cost(cp.Variable((n, 9)))), rel=1e-6
        )


@pytest.mark.parametrize("options", [{}, {"compress": False, "penalty": 0.0}])
def test_classes_in_pieces_give_the_same_model(options, monkeypatch):
    features, names = toy(90, widths=(12, 8, 5))
    names[:2] = "rare"  # it stays whole
    options = SMALL | options | {"max_iter": 2}
    whole = dxm.SliM2(**options).fit(features, names)
    monkeypatch.setattr(compression, "SHARD_BYTES", 0)
    monkeypatch.setattr(compression, "PIECE_BYTES", 2000)
    counts = {}

    def counting(stage, function, tasks, **more):
        counts[stage] = len(tasks)
        return map_tasks(stage, function, tasks, **more)

    monkeypatch.setattr(tasks, "map_tasks", counting)
    cut = dxm.SliM2(**options).fit(features, names)
    assert counts["sum-rows-image"] > len(cut.classes_)
    np.testing.assert_allclose(cut.objective_, whole.objective_, rtol=1e-10)
    for m in features:
        np.testing.assert_allclose(cut.dictionaries_[m], whole.dictionaries_[m], atol=1e-8)
        np.testing.assert_allclose(cut.mappings_[m], whole.mappings_[m], atol=1e-8)
        np.testing.assert_allclose(cut.atom_usage_[m], whole.atom_usage_[m], atol=1e-8)


def test_workers_do_not_change_a_bit_of_classes_in_pieces(
    two_workers, monkeypatch, a_shard_for_each_class
):
    monkeypatch.setattr(compression, "PIECE_BYTES", 2000)
    features, names = toy(90, widths=(12, 8))
    names[:4] = ["rare", "rare", "odd", "odd"]  # these stay whole
    alone = dxm.SliM2(**SMALL | {"max_iter": 2}).fit(features, names)
    with dxm.Cluster(scheduler=two_workers):
        spread = dxm.SliM2(**SMALL | {"max_iter": 2}).fit(features, names)
    np.testing.assert_array_equal(spread.dictionaries_["text"], alone.dictionaries_["text"])


def test_a_zero_group_shrinks_to_zero():
    codes = group_lasso(np.eye(2), np.array([[0.0, 3], [0, 4]]), penalty=2).codes
    np.testing.assert_allclose(codes.T, [[0, 0], [2.4, 3.2]])


def test_the_d_and_w_steps_match_a_conic_solver():
    rng = np.random.default_rng(0)
    rows, codes = rng.normal(size=(30, 6)), {m: rng.normal(size=(30, 5)) for m in "abc"}
    own = codes["a"] * [0.1, 0.1, 1, 1, 3]
    atoms, unknown = (
        update_atoms(np.zeros((5, 6)), own.T @ own, own.T @ rows, 200),
        cp.Variable((5, 6)),
    )
    best = solved(cp.sum_squares(rows - own @ unknown), [cp.norm(unknown, axis=1) <= 1])
    assert ((rows - own @ atoms) ** 2).sum() == pytest.approx(best, rel=1e-7)

    mapping = cp.Variable((5, 5))
    solved(
        0.4 * sum(cp.sum_squares(codes[n] - codes["a"] @ mapping) for n in "bc")
        + 0.3 * cp.sum_squares(mapping)
    )
    found = algorithm.update_mapping(
        "a", {n: codes["a"].T @ codes[n] for n in codes}, algorithm.Weights({}, 0.4, 0.3)
    )
    np.testing.assert_allclose(found, mapping.value, atol=1e-7)


@pytest.mark.parametrize("width", [4, 20])
def test_equations_10_and_11_match_a_conic_solver(width):
    rng = np.random.default_rng(width)
    source, target, queries = (unit(rng.normal(size=(n, width))) for n in (8, 8, 3))
    mapping = rng.normal(size=(8, 8)) / 3
    retrieval = Retrieval(
        source, target, mapping, coupling=0.5, query_penalty=0.1, target_penalty=0.2
    )
    for query, first, second in zip(
        queries, *(retrieval.codes(queries, n)[0] for n in (0, 1)), strict=True
    ):
        own, mapped = cp.Variable(8), cp.Variable(8)
        solved(cp.sum_squares(query - own @ source) / 2 + 0.1 * cp.norm1(own))
        np.testing.assert_allclose(first, own.value @ mapping, atol=1e-4)
        fits = cp.sum_squares(query - own @ source) + cp.sum_squares((first - mapped) @ target)
        penalties = 0.1 * cp.norm1(own) + 0.2 * 2 * 0.5 * np.abs(first).max() * cp.norm1(mapped)
        solved(fits + 0.5 * cp.sum_squares(mapped - own @ mapping) + penalties)
        np.testing.assert_allclose(second, mapped.value, atol=1e-4)


def test_retrieval_never_ranks_by_a_zero_vector():
    features, labels = toy()
    model = dxm.SliM2(**SMALL, target_penalty=50).fit(features, labels)
    with pytest.warns(dxm.DxmWarning, match="90 of 90 text codes collapsed"):
        rescued = model.transform(features["text"], "text", "image")
    np.testing.assert_array_equal(
        rescued, model.set_params(query_iter=0).transform(features["text"], "text", "image")
    )
    assert (
        model.set_params(query_penalty=9)
        .transform(features["text"], "text", "image")
        .any(axis=1)
        .all()
    )


def test_a_query_coded_by_unused_atoms_alone_still_ranks():
    atoms, mapping = np.array([[1.0, 0], [0.6, 0.8]]), np.diag([0.0, 1.0])
    codes, flags = Retrieval(atoms, atoms, mapping, 0.1, 0.1, 0.02).codes(atoms[:1], 1)
    assert (codes.tolist(), flags.tolist()) == ([[0, 0.6]], [FELL_BACK])


def assert_same_model(first, second, tolerance):
    np.testing.assert_allclose(first.objective_, second.objective_, rtol=tolerance)
    for m in first.modalities_:
        np.testing.assert_allclose(
            first.dictionaries_[m], second.dictionaries_[m], rtol=0, atol=tolerance
        )
        np.testing.assert_allclose(first.mappings_[m], second.mappings_[m], rtol=0, atol=tolerance)


@pytest.mark.parametrize("most_rows", [25, 45, 1000])
def test_compression_and_shared_tasks_change_nothing(most_rows, monkeypatch):
    features, names = toy(2100)
    labels = np.column_stack(
        [names[:, None] == np.unique(names), np.arange(2100) % 70 == 0, np.arange(2100) < 3]
    )
    plain = dxm.SliM2(**SMALL, compress=False).fit(features, labels)
    monkeypatch.setattr(compression, "SHARD_BYTES", 3.5 * compression.CLASS_BYTES)
    # Three spans. With few rows for a task, the classes' Gram matrices are summed in pieces.
    monkeypatch.setattr(compression, "SHORTEST_SPAN", 1)
    monkeypatch.setattr(compression._Sorted, "most_rows", most_rows)
    compressed = dxm.SliM2(**SMALL)
    codes = fit_keeping_codes(compressed, features, labels, monkeypatch)
    assert (len(codes["text"]), sum(map(len, codes["text"]))) == (2, 4 * 20 + 3)
    assert_same_model(plain, compressed, 1e-6)


def test_an_interrupted_fit_resumes_to_the_same_model(toy_store, tmp_path, monkeypatch):
    step, calls = algorithm.update_mapping, []

    def stop_in_the_third_round(*args):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return step(*args)

    monkeypatch.setattr(algorithm, "update_mapping", stop_in_the_third_round)
    with pytest.raises(KeyboardInterrupt):
        dxm.fit(toy_store, tmp_path / "resumed", dxm.SliM2(**SMALL))
    assert dxm.info(tmp_path / "resumed")["progress"]["fit"] == {"done": 2, "total": 4}
    dxm.fit(toy_store, tmp_path / "resumed", dxm.SliM2(**SMALL))
    assert len(calls) == 5 + 2 * 2
    dxm.fit(toy_store, tmp_path / "clean", dxm.SliM2(**SMALL))
    assert_same_model(dxm.load_model(tmp_path / "resumed"), dxm.load_model(tmp_path / "clean"), 0)
    assert not list((tmp_path / "resumed").rglob("scratch"))


@pytest.mark.parametrize("cls", [dxm.SliM2, dxm.SCDL])
@pytest.mark.parametrize("space", ["image", "audio"])  # with more features than atoms, and fewer
def test_a_named_space_ranks_by_the_cosine_in_its_features(cls, space):
    features, labels = toy(60, widths=(12, 8, 5))
    model = cls(**SMALL, preprocess="unit", space=space).fit(features, labels)
    atoms = model.dictionaries_
    rows = {m: unit(x) for m, x in features.items()}
    for m in set(features) - {space}:
        retrieval = Retrieval(atoms[m], atoms[space], model.mappings_[m], 0.4, 0.02, 0.02)
        rows[m] = unit(retrieval.codes(rows[m], 1)[0] @ atoms[space])
    for m, n in permutations(features, 2):
        scores = model.similarity(features[m], features[n], m, n)
        np.testing.assert_allclose(scores, rows[m] @ rows[n].T, atol=1e-6)
        vectors = model.transform(features[m], m)
        np.testing.assert_array_equal(vectors, model.transform(features[m], m, n))
        assert vectors.shape[1] <= 7
    assert model.space_ == model.describe_fit()["space"] == space


@pytest.mark.parametrize(
    ("cls", "space"), [(dxm.SliM2, "image"), (dxm.SliM2, "text"), (dxm.SCDL, "auto")]
)
def test_every_other_space_keeps_the_contract(cls, space):
    dxm.testing.check_method(cls(n_atoms=10, max_iter=2, space=space))


@pytest.mark.parametrize("space", ["sound", None, {"image": "text"}])
def test_an_unknown_space_is_refused(space):
    with pytest.raises(dxm.InputError, match="space must be"):
        dxm.SliM2(space=space).fit(*toy())


@pytest.mark.parametrize("cls", [dxm.SliM2, dxm.SCDL])
def test_the_space_is_chosen_without_whole_groups_and_the_model_uses_all_rows(cls, monkeypatch):
    features, labels = toy()
    groups = np.arange(90) // 3
    train, seen = CoupledDictionaries._train, []

    def watch(self, data, workspace):
        seen.append(data.used)
        return train(self, data, workspace)

    monkeypatch.setattr(CoupledDictionaries, "_train", watch)
    labels = labels if cls.supervised else None
    model = cls(**SMALL, space="auto").fit(features, labels, groups=groups)
    assert [used.sum() for used in seen] == [90, 72]
    assert not set(groups[seen[1]]) & set(groups[~seen[1]])
    assert model._space_scores_[model.space_] == max(model._space_scores_.values())
    named = cls(**SMALL, space=model.space_).fit(features, labels)
    assert_same_model(model, named, 0)
    sides = (features["text"], features["image"], "text", "image")
    np.testing.assert_array_equal(model.similarity(*sides), named.similarity(*sides))


def test_too_few_rows_to_choose_leave_the_targets_space():
    with pytest.warns(dxm.DxmWarning, match="too few training rows to choose a space"):
        model = dxm.SliM2(**SMALL, space="auto").fit(*toy(4))
    assert model.space_ == "target"


def test_a_fit_interrupted_while_it_chooses_a_space_resumes(toy_store, tmp_path, monkeypatch):
    step, calls = algorithm.update_mapping, []

    def stop_in_the_trials_third_round(*args):
        calls.append(None)
        if len(calls) == 8 + 5:
            raise KeyboardInterrupt
        return step(*args)

    monkeypatch.setattr(algorithm, "update_mapping", stop_in_the_trials_third_round)
    method = dxm.SliM2(**SMALL, space="auto")
    with pytest.raises(KeyboardInterrupt):
        dxm.fit(toy_store, tmp_path / "resumed", method)
    dxm.fit(toy_store, tmp_path / "resumed", method)
    assert len(calls) == 8 + 5 + 2 * 2
    dxm.fit(toy_store, tmp_path / "clean", method)
    resumed, clean = (dxm.load_model(tmp_path / name) for name in ("resumed", "clean"))
    assert_same_model(resumed, clean, 0)
    assert (resumed.space_, resumed._space_scores_) == (clean.space_, clean._space_scores_)
    assert not list((tmp_path / "resumed").rglob("scratch"))


@pytest.mark.undrawn
def test_a_store_that_lacks_a_parameter_has_its_default(toy_store, tmp_path, monkeypatch):
    as_json = parameters.as_json

    def without_space(estimator):
        return {name: value for name, value in as_json(estimator).items() if name != "space"}

    with monkeypatch.context() as older:
        older.setattr(parameters, "as_json", without_space)
        dxm.run(toy_store, tmp_path / "run", dxm.SliM2(**SMALL))
    assert "space" not in dxm.info(tmp_path / "run")["params"]
    assert dxm.load_model(tmp_path / "run").space == "target"
    with pytest.raises(dxm.InputError, match="space is a new parameter"):
        dxm.run(toy_store, tmp_path / "run", dxm.SliM2(**SMALL))


def test_more_atoms_than_samples_and_a_penalty_that_zeroes_everything():
    features, labels = {"a": np.eye(3)[[0, 1, 0, 1]], "b": np.eye(3)[[1, 2, 1, 2]]}, [0, 1, 0, 1]
    modest = dxm.SliM2(n_atoms=5).fit(features, labels)
    with pytest.warns(dxm.DxmWarning, match="Every code of . is zero"):
        harsh = dxm.SliM2(n_atoms=5, penalty=100).fit(features, labels)
    for atoms in (*modest.dictionaries_.values(), *harsh.dictionaries_.values()):
        assert (np.linalg.norm(atoms, axis=1) <= 1 + 1e-12).all()


def test_a_preset_is_the_papers_setting(toy_store, tmp_path):
    options = ("--method", "slim2", "--preset", "wikipedia", "--set", "max_iter=1", "--workers", 0)
    params = command_json("fit", toy_store, "-o", tmp_path / "model", *options)["params"]
    assert (params["n_atoms"], params["penalty"], params["class_weight"]) == (
        200,
        {"image": 0.1, "text": 0.01},
        None,
    )


@pytest.mark.parametrize("preprocess", ["auto", "unit"])
def test_the_papers_setting_ranks_few_features_as_well_as_a_regression(preprocess):
    """With atoms to spare, the training codes of text copy the noise of their images."""
    rng = np.random.default_rng(0)
    labels = np.arange(360) % 3
    topics = np.eye(4)[labels] + 0.4 * rng.random((360, 4))
    image = topics @ rng.random((4, 40)) + 2 * rng.random((360, 40))
    train, test = ({"image": image[part], "text": topics[part]} for part in np.s_[:240, 240:])
    model = dxm.SliM2.from_preset("wikipedia")
    model.set_params(n_atoms=40, max_iter=4, preprocess=preprocess).fit(train, labels[:240])
    assert "mappings" in model.describe_fit()
    relevant = labels[240:, None] == labels[240:]
    for source, target in permutations(train):
        centred = {m: rows - train[m].mean(axis=0) for m, rows in test.items()}
        weights = Ridge().fit(train[source], train[target]).coef_
        scores = [
            model.similarity(test[source], test[target], source, target),
            centred[source] @ weights.T @ unit(centred[target]).T,
        ]
        ours, plain = (mean_ap(relevant, s) for s in scores)
        assert ours > 0.85 * plain > 0.5


def test_the_defaults_keep_the_papers_maps():
    model = dxm.SliM2(max_iter=1).fit(*toy())
    assert "mappings" not in model.describe_fit()


@pytest.mark.undrawn
def test_wikipedia_with_the_papers_setting(wikipedia, tmp_path):
    scores = dxm.run(wikipedia, tmp_path / "run", dxm.SliM2.from_preset("wikipedia")).scores
    assert min(one["map@50"] for one in scores.values()) >= 0.22


@pytest.mark.undrawn
@pytest.mark.filterwarnings("error::dxm.DxmWarning")  # as for a flagged code
def test_wikipedia_in_the_chosen_space_and_in_the_papers(wikipedia, tmp_path):
    result = dxm.run(wikipedia, tmp_path / "run", "slim2", params={"space": "auto"})
    model = dxm.load_model(tmp_path / "run")
    assert model.space_ == "text"
    for usage in model.atom_usage_.values():
        assert len(np.unique(usage > 0, axis=0)) == 10
        assert (usage > 0).mean() < 0.9

    model.set_params(space="target")  # training ignores it, so this is the default model
    rows, labels = wikipedia["test"].features, wikipedia["test"].labels
    found, metrics = list(result.scores.values()), ["map@50", "percentage@0.2"]
    for source, target in permutations(rows):
        scores = model.similarity(rows[source], rows[target], source, target)
        found.append(dxm.metrics.evaluate(scores, labels, labels, metrics=metrics))
    least = [(0.27, 0.44), (0.35, 0.43), (0.26, 0.41), (0.24, 0.34)]
    assert (np.array([[one[name] for name in metrics] for one in found]) >= least).all()


@pytest.mark.rendered
def test_the_report_shows_the_objective_and_the_atoms(toy_store, tmp_path):
    dxm.run(toy_store, tmp_path / "run", dxm.SliM2(**SMALL))
    for name in ("objective", "atom-usage"):
        assert (tmp_path / "run" / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "directions"), [("uci_all.mat", 6), ("BBCSport.mat", 2)])
@pytest.mark.undrawn
def test_three_modalities_and_sparse_views(tmp_path, name, directions):
    data = dxm.import_dataset(shared("multiview") / name, tmp_path / "data")
    scores = dxm.run(data, tmp_path / "run", dxm.SliM2(max_iter=4)).scores
    assert len(scores) == directions
    assert min(one["map"] for one in scores.values()) > 0.4
