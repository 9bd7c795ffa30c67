"""The methods by name: dxm's own, those of installed packages, and any ``module:Class``."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from dxm._baselines.bilscmr import BiLSCMR
from dxm._baselines.blm import BLM
from dxm._baselines.cca import CCA
from dxm._baselines.cca3v import CCA3V
from dxm._baselines.cdfe import CDFE
from dxm._baselines.cosine import Cosine
from dxm._baselines.dscmr.method import DSCMR
from dxm._baselines.gmlda import GMLDA
from dxm._baselines.gmmfa import GMMFA
from dxm._baselines.jfssl import JFSSL
from dxm._baselines.lcfs import LCFS
from dxm._baselines.lscmr import LSCMR
from dxm._baselines.mdcr import MDCR
from dxm._baselines.pls import PLS
from dxm._baselines.scm import SCM
from dxm._baselines.sm import SM
from dxm._errors import InputError
from dxm._estimator import parameters
from dxm._estimator.describing import describe, describe_all
from dxm._estimator.traits import running
from dxm._slim2.estimator import SliM2
from dxm._slim2.scdl import SCDL
from dxm._srsm.estimator import SRSM
from dxm._srsm.kernel_estimator import KernelSRSM
from dxm._user_code.classes import import_class, installed, load_entry
from dxm.base import Method

ENTRY_POINTS = "dxm.methods"
DESCRIBED = ("supervised", "grid", "presets")
PAPERS = (SRSM, KernelSRSM, SliM2, SCDL)
SUBSPACES = (CCA, PLS, BLM, GMLDA, GMMFA)
BASELINES = (*SUBSPACES, SM, SCM, CCA3V, LCFS, JFSSL, MDCR, CDFE, LSCMR, BiLSCMR, DSCMR, Cosine)
BUILT_IN: dict[str, type[Method]] = {parameters.name_of(cls): cls for cls in (*PAPERS, *BASELINES)}

#: A name, ``"module:Class"``, a class or an estimator.
MethodLike: TypeAlias = str | Method | type[Method]


def method_class(method: MethodLike) -> type[Method]:
    if isinstance(method, str):
        return _class_named(method)
    cls: Any = method if isinstance(method, type) else type(method)
    if not issubclass(cls, Method):
        raise InputError(f"A method is a name or a subclass of dxm.Method, not {method!r}.")
    return cls


def _class_named(method: str) -> type[Method]:
    if method in BUILT_IN:
        return BUILT_IN[method]
    if ":" in method:
        return import_class(method, Method)
    offered = installed(ENTRY_POINTS)
    if method not in offered:
        known = [*BUILT_IN, *offered, "or a module:Class of your own"]
        raise parameters.unknown("There is no method", method, known)
    return load_entry(offered[method], Method)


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
        return {name: describe(method_class(name), *DESCRIBED)}
    return describe_all(BUILT_IN, ENTRY_POINTS, Method, *DESCRIBED)
