"""One split's variables, lined up so that each of its rows is a pair."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dxm._data import texts
from dxm._data.texts import has_repeats
from dxm._errors import InputError, warn
from dxm._io.label_values import texts_of
from dxm._io.layouts.conventions import is_about_rows
from dxm._io.names import ID_WORDS, Name, medium_of
from dxm._io.pairing import parents
from dxm._io.pairing.joining import Join, places_in, refuse_repeated_ids, require_same_ids
from dxm._io.pairing.orientation import upright
from dxm._io.pairing.text_tables import (
    with_numeric_ids,
    with_skipped_rows,
    without_numbered_headers,
)
from dxm._io.plan import PAIR_INDEX, FeaturePlan, is_modality, kind_of
from dxm._io.request import Ambiguity, Answer
from dxm._io.variable import Variable, require_rows_held

LARGEST_UNLABELLED_GROUP = 10  # in MATLAB, "group" often means the class


class Alignment:
    """For each pair of a split, its row in each of the split's variables.

    ``many`` joins the variables that have a row for each pair, and ``few`` any that have fewer,
    such as the images beside several captions each. A variable without a role that turns out to
    link the rows gets one in the plan.
    """

    def __init__(
        self,
        plan: FeaturePlan,
        split: str | None,
        samples: str | None,
        likely_axis: int | None = None,
    ) -> None:
        self._plan = plan
        self._split = split
        #: Where a modality has fewer rows than there are pairs: which of them each pair has.
        self.parents: np.ndarray | None = None
        self.few: Join | None = None
        self.variables = self._upright(samples, likely_axis)
        require_rows_held(self.variables.values())
        self._attach_ids()
        self._attach_ids_of_media()
        n_rows = max(variable.shape[0] for variable in self.variables.values())
        few = {role: v for role, v in self.variables.items() if v.shape[0] < n_rows}
        if few:
            self._link(few)
        else:
            self.many = Join(list(self.variables.values()))
            self._take_groups()
            if group := self.variables.get("group"):
                refuse_repeated_ids(group, texts_of(group), list(self.variables.values()))

    @property
    def lengths(self) -> set[int]:
        return {self.many.length} | ({self.few.length} if self.few else set())

    def order_of(self, variable: Variable) -> np.ndarray | None:
        """Where each pair's value is in a variable, or None if it has none for each."""
        is_few = self.few is not None and variable.n_rows == self.few.length
        order = None if is_few else self.many.order_of(variable)
        if order is None and self.few is not None:
            order = self.few.order_of(variable)
            return None if order is None else order[self.parents]
        return order

    def order(self, role: str) -> np.ndarray:
        """The same for the variable that has a role, and so a value for each pair."""
        order = self.order_of(self.variables[role])
        assert order is not None
        return order

    def _spares(self) -> dict[Variable, Name]:
        spares = self._plan.spares_of(self._split).items()
        return {variable: name for variable, name in spares if not variable.unusable}

    def _take(self, role: str, variable: Variable) -> Variable:
        self._plan.take((self._split, role), variable)
        if len(variable.shape) == 2 and variable.shape[0] == 1:
            variable = variable.transposed()
        self.variables[role] = variable
        return variable

    def _upright(self, samples: str | None, likely_axis: int | None) -> dict[str, Variable]:
        variables = {role: _checked(role, v) for role, v in self._plan.part(self._split).items()}
        variables = with_skipped_rows(without_numbered_headers(with_numeric_ids(variables)))
        lengths = {variable.size for variable in self._spares() if variable.is_vector}
        try:
            turned = upright(variables, samples, likely_axis, lengths)
        except InputError:
            require_same_ids(list(variables.values()))  # which can name the row that is missing
            raise
        for role, variable in turned.items():
            is_one_sample = is_modality(role) and variable.shape[0] == 1
            if is_one_sample and not variable.is_oriented:  # it would pass for a vector
                turned[role] = replace(variable, columns=[])
        return turned

    def _attach_ids(self) -> None:
        """Where several files each have a vector of ids, it names the rows of its own file."""
        vectors = {role: v for role, v in self.variables.items() if kind_of(role) == "ids"}
        for role, vector in vectors.items():
            self.variables[role] = replace(vector, ids=texts_of(vector))
        if len({vector.file for vector in vectors.values()}) > 1:
            for vector in vectors.values():
                roles = [role for role, v in self.variables.items() if v.file == vector.file]
                self._name_rows(vector, roles)

    def _attach_ids_of_media(self) -> None:
        """image_ids and text_ids may list the same pairs in different orders."""
        spares = {v: name for v, name in self._spares().items() if v.is_vector}
        named = {medium_of(name.stem): v for v, name in spares.items() if name.words & ID_WORDS}
        if "image" not in named or "text" not in named or named["image"].size != named["text"].size:
            return
        image_ids, text_ids = texts_of(named["image"]), texts_of(named["text"])
        if image_ids == text_ids or has_repeats(text_ids) or places_in(text_ids, image_ids) is None:
            return
        for medium in ("image", "text"):
            self._plan.take((self._split, "ids"), named[medium])
            roles = [role for role in self.variables if medium_of(role) == medium]
            self._name_rows(named[medium], roles)

    def _name_rows(self, vector: Variable, roles: list[str]) -> None:
        for role in roles:
            variable = self.variables[role]
            if variable.ids is None and variable.shape[0] == vector.size:
                self.variables[role] = replace(variable, ids=texts_of(vector))

    def _take_groups(self) -> None:
        """Among rows that are pairs already, a repeated image_id marks a group."""
        if PAIR_INDEX in self.variables:
            self._require_in_order(self.variables[PAIR_INDEX])
        for variable, name in self._spares().items():
            ids = variable.ids
            could_name = self.many.ids is None and is_about_rows(variable) and ids is not None
            if could_name and len(ids or ()) == self.many.length and not has_repeats(ids):
                self.many.ids = ids
            if not variable.is_vector or self.many.order_of(variable) is None:
                continue
            if parents.links_media(name.stem) and name.words & {"to", "2"}:
                self._require_in_order(variable)
            elif "group" not in self.variables and self._marks_groups(variable, name):
                self._take("group", variable)

    def take_groups_named(self, stems: set[str]) -> None:
        """What marks groups in another split does so here, even if no value repeats in this one."""
        for variable, name in self._spares().items():
            is_wanted = name.stem in stems and variable.is_vector and "group" not in self.variables
            if is_wanted and self.order_of(variable) is not None:
                self._take("group", variable)

    def _marks_groups(self, variable: Variable, name: Name) -> bool:
        is_named = bool(name.words) and name.words - ID_WORDS in ({"group"}, {"groups"})
        if not is_named and not parents.points_at(name.stem, "image"):
            return False
        n_groups = len(texts_of(variable).unique())
        labels = self.variables.get("labels")
        if labels is None:
            n_classes = (variable.size - 1) // LARGEST_UNLABELLED_GROUP
        else:
            n_classes = len(texts_of(labels).unique()) if labels.is_vector else labels.shape[1]
        could_be_classes = is_named and n_groups <= n_classes
        return 1 < n_groups < variable.size and not could_be_classes

    def _require_in_order(self, index: Variable) -> None:
        """Refuse a pair index that reorders modalities of equal length.

        Nothing would show which of the two orders the labels follow.
        """
        cells, in_order = texts_of(index), texts.positions(index.size + 1)
        if not cells.equals(in_order[:-1]) and not cells.equals(in_order[1:]):
            raise Ambiguity(
                f"{index} pairs rows out of order, but the modalities have {index.size} rows each. "
                "Reorder one of them, so that each row is a pair.",
                Answer("If the rows are pairs already", ignore=(str(index),)),
            )

    def _link(self, few: dict[str, Variable]) -> None:
        many = {role: v for role, v in self.variables.items() if role not in few}
        role, parent = next((role, v) for role, v in few.items() if is_modality(role))
        index = parents.find_index(few, many, self._spares())
        for name, variable in many.items():
            if variable.ids is not None and has_repeats(variable.ids):
                self.variables[name] = many[name] = replace(variable, ids=None)  # they name parents
        self.few = Join(list(few.values()))
        self.many = Join(list(many.values()))
        if self.few.ids is None:
            self.few.ids = self._spare_ids(role, self.few.length)
        if self.many.ids is None:
            self.many.ids = self._spare_ids(next(filter(is_modality, many)), self.many.length)

        if index is None:
            ids = (self.few.ids, self.many.ids)
            self.parents = parents.parents_without_index(self._plan, self._split, few, many, ids)
            return
        self.parents = self._parents_by(index, parent, self.few)
        if PAIR_INDEX not in many:
            self._plan.take((self._split, PAIR_INDEX), index)
        unpaired = self.few.length - len(np.unique(self.parents))
        if unpaired:
            warn(f"{index} never names {unpaired} rows of {parent}. They are left out.")

    def _parents_by(self, index: Variable, parent: Variable, few: Join) -> np.ndarray:
        ids = index.ids
        order = self.many.order_of(replace(index, ids=None) if ids and has_repeats(ids) else index)
        if order is None:
            raise InputError(f"The rows of {index} can't be matched with the others. Add ids.")
        return parents.parents_by_index(index, parent, few.ids)[order]

    def _spare_ids(self, role: str, length: int) -> pa.Array | None:
        for variable, name in self._spares().items():
            is_named = parents.points_at(name.stem, role) and name.words & parents.NAMING_WORDS
            if is_named and variable.is_vector and variable.size == length:
                ids = texts_of(variable)
                if not has_repeats(ids):
                    self._plan.take((self._split, "ids"), variable)
                    return ids
        return None


def _checked(role: str, variable: Variable) -> Variable:
    variable.check_usable()
    if is_modality(role) and not (variable.is_numeric and len(variable.shape) in (1, 2)):
        raise InputError(
            f"{variable} is {variable.values.dtype} of shape {variable.shape}, but {role} must "
            "be a matrix of numbers. For raw images and texts, use `dxm extract`."
        )
    if 0 in variable.shape or not variable.shape:
        raise InputError(f"{variable} is empty, or a single number.")
    if is_modality(role) and len(variable.shape) == 1:
        return replace(variable, values=variable.whole()[:, None], flipped=False)
    return variable
