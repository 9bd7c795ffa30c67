"""The methods by name: dxm's own, those of installed packages, and any ``module:Class``."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from dxm._baselines.cdfe import CDFE
from dxm._baselines.cosine import Cosine
from dxm._baselines.dscmr.method import DSCMR
from dxm._baselines.feature_selection import JFSSL, LCFS
from dxm._baselines.list_ranking import LSCMR, BiLSCMR
from dxm._baselines.mdcr import MDCR
from dxm._baselines.semantic_matching import SCM, SM
from dxm._baselines.subspaces import BLM, CCA, CCA3V, GMLDA, GMMFA, PLS
from dxm._estimator import parameters
from dxm._estimator.tags import running
from dxm._plugins.registry import Registry, Wording
from dxm._slim2.estimator import SCDL, SliM2
from dxm._srsm.estimator import SRSM
from dxm._srsm.kernel_estimator import KernelSRSM
from dxm.base import Method

PAPERS = (SRSM, KernelSRSM, SliM2, SCDL)
SUBSPACES = (CCA, PLS, BLM, GMLDA, GMMFA)
BASELINES = (*SUBSPACES, SM, SCM, CCA3V, LCFS, JFSSL, MDCR, CDFE, LSCMR, BiLSCMR, DSCMR, Cosine)
BUILT_IN: dict[str, type[Method]] = {parameters.name_of(cls): cls for cls in (*PAPERS, *BASELINES)}
METHODS = Registry(
    base=Method,
    group="dxm.methods",
    built_in=BUILT_IN,
    described=("supervised", "grid", "presets"),
    wording=Wording(
        a_plug_in="A method",
        needs_code=(
            "This needs the code of {name}, which {store} doesn't hold, and dxm imports nothing on "
            "a store's word. Name it with --method {address}, or in Python with method={cls}."
        ),
        edited="The code of {name} has changed since {store} was fitted",
        differs="its results with it. Fit it again",
        agrees="It still gives the same results for a few of the training rows.",
    ),
)

#: A name, ``"module:Class"``, a class or an estimator.
MethodLike: TypeAlias = str | Method | type[Method]


def method_class(method: MethodLike) -> type[Method]:
    if not isinstance(method, str):
        return METHODS.class_of(method)
    cls = METHODS.find(method)
    if cls is None:
        raise METHODS.unknown("There is no method", method)
    return cls


def as_method(method: MethodLike, params: Mapping[str, Any] | None = None) -> Method:
    """A fresh, checked estimator. A key such as ``penalty.image`` sets one modality's value."""
    cls = method_class(method)
    settings = {}
    if isinstance(method, Method):
        settings = parameters.values(parameters.unfitted_copy(method))
    given = params or {}
    settings |= {key: value for key, value in given.items() if "." not in key}
    defaults = parameters.defaults(cls)
    for key in given:
        name, _, modality = key.partition(".")
        if modality:
            others = _by_modality(settings.get(name, defaults.get(name)), defaults.get(name))
            settings[name] = others | {modality: given[key]}
    estimator = parameters.build(cls, settings)
    parameters.as_json(estimator)  # refuses a parameter that can't be stored
    with running(estimator, "check_params"):
        estimator.check_params()
    return estimator


def _by_modality(value: Any, default: Any) -> dict[str, Any]:
    """A value for all modalities stands under "*", unless it is the default."""
    values = dict(value) if isinstance(value, Mapping) else {"*": value}
    if "*" in values and values["*"] == default:
        del values["*"]
    return values


def methods(name: str | None = None) -> dict[str, dict[str, Any]]:
    """Each method's summary, documentation and default parameters; or one method's.

    Examples
    --------
    >>> import dxm
    >>> dxm.methods("srsm")["srsm"]["params"]["penalty"]
    0.1
    """
    if name:
        return {name: METHODS.describe(method_class(name))}
    return METHODS.describe_all()
