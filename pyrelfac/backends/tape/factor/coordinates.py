"""Coordinates for one group's parameters and shared effects, scaled by initial estimates."""

from collections import defaultdict

import numpy as np

from pyrelfac.backends.tape.backend import TapeBackend
from pyrelfac.backends.tape.factor.gp_weights import compute_gp_features, reparameterize_gp_weights
from pyrelfac.backends.tape.factor.initial_estimates import Estimates
from pyrelfac.common.arrays import Array
from pyrelfac.common.linalg import Vector
from pyrelfac.common.ops import Value
from pyrelfac.models.hsgp import compute_weight_sds
from pyrelfac.models.priors import compute_log_prior, get_bounds
from pyrelfac.models.sites import EffectSite
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import Parameter

_MAX_PRECONDITIONED_LEVEL_COUNT = 200


class BlockCoordinates:
    """Creates the coordinates of `spec` on the tape of `backend`.

    `reference` is that of the reference group, which has the parameters that are tied.
    """

    def __init__(
        self,
        backend: TapeBackend,
        spec: FactorSpec,
        estimates: Estimates,
        reference: BlockCoordinates | None,
    ) -> None:
        self._backend, self._spec, (self._items, self._people) = backend, spec, estimates
        self._reference = reference or self
        self._sampled: dict[str, dict[tuple[int, int], Value]] = defaultdict(dict)
        self._gp_weights: dict[int, Vector] = {}
        # The estimates scale an ordinal item's latent response to 1, the model its error SD.
        is_ordinal = [item.response_type.is_ordinal for item in spec.items]
        self._item_scales = np.where(is_ordinal, 1 / self._items.error_sd, self._items.scale)

    def estimate_thresholds(self, item: int, known: dict[str | None, float]) -> Array:
        """Estimate an item's thresholds, in order with those that are fixed or `known`."""
        estimates = self._items.thresholds[item] * self._item_scales[item]
        rows = [p for _, p in self._spec.get_parameters("threshold") if p.row == item]
        given = {p.column: x for p in rows if (x := known.get(p.label, p.fixed)) is not None}
        if given:
            own = estimates[list(given)]
            estimates = estimates + np.interp(estimates, own, list(given.values()) - own)
        known |= {p.label: estimates[p.column] for p in rows if p.label}
        return estimates

    def create_parameter(self, p: Parameter) -> Value:
        """Create one independent parameter."""
        value = self._sampled[p.kind][p.row, p.column] = self._create_by_kind(p)
        return value

    def _create_by_kind(self, p: Parameter) -> Value:
        spec, create = self._spec, self._backend.create_parameter
        match p.kind:
            case "loading":
                return create(p, self._items.loading[p.row, p.column] * self._item_scales[p.row])
            case "intercept":
                return create(p, self._items.center[p.row])
            case "log_sd":
                return self._create_log_sd(
                    p, self._items.error_sd[p.row] * self._item_scales[p.row]
                )
            case "path" if p.op == "=~":
                return create(p, 0.5 * p.sign)
            case "disturbance_sd":
                return create(p, 0.6)
            case "outcome_sd" | "gp_length_scale":
                return create(p, 0.9, softplus_scale=None)
            case "rel_loading":
                return self._create_rel_loading(p, 0.8 * self._people.log_scale_sd[p.column])
            case "style_loading" | "error_tail":
                return create(p, 0.25)
            case "error_skew" if (p.row, 0) in self._sampled["error_tail"]:
                # The data identify the skewness, which is about proportional to tail × skew.
                tail = self._sampled["error_tail"][p.row, 0]
                return create(p, unit=1.0 / np.sqrt(1.0 + 0.15 * len(spec.people) * (tail * tail)))
            case "gp_amplitude":
                unit = self._get_rel_unit(spec.smooths[p.row].reliability)
                return create(p, 0.5, softplus_scale=0.5, unit=unit)
            case "group_sd":
                k = spec.groupings[p.row].reliability
                return create(p, 0.4, unit=1.0 if k is None else self._get_rel_unit(k))
            case "rel_slope" | "rel_path" if (s := spec.find_smooth(p)) is not None:
                return self._create_smooth(s, p)
            case "rel_slope" | "rel_path" | "style_mean":
                return create(p, unit=self._get_rel_unit(p.row))
        return create(p)

    def _create_log_sd(self, p: Parameter, start_sd: float) -> Value:
        """Follow the error variance, which trades off linearly against the explained variance.

        On the log scale that ridge would be a long, thin tail.
        """
        if np.isfinite(get_bounds(p)).any():
            return self._backend.create_parameter(p, np.log(start_sd))
        variance = self._backend.transforms.create_positive(
            p.qualified_name, start_sd**2, start_sd**2 / 4
        )
        value = 0.5 * np.log(variance)
        self._backend.terms.append(compute_log_prior(p.prior, value) - 2.0 * value)
        return value

    def _create_rel_loading(self, p: Parameter, start: float) -> Value:
        """Follow about √(λ² + γ²), which the data identify better than either term."""
        is_unbounded = get_bounds(p) == (0.0, np.inf)
        if not (
            is_unbounded and self._sampled["style_loading"] and self._spec.items[p.row].has_style
        ):
            return self._backend.create_parameter(p, start)
        (style,) = self._sampled["style_loading"].values()
        total = self._backend.transforms.create_bounded(p.qualified_name, (0.0, np.inf), start)
        inverse = 1.0 / (total * total + 1.5 * style * style)
        ratio = total * np.sqrt(inverse)
        log_jacobian = np.log(ratio * (2.0 - ratio * ratio))
        self._backend.terms.append(compute_log_prior(p.prior, total * ratio) + log_jacobian)
        return total * ratio

    def _get_mean_loading(self, reliability: int) -> Value:
        if reliability == self._spec.style_index:
            return self._sampled["style_loading"][reliability, 0]
        loadings = self._reference._sampled["rel_loading"] | self._sampled["rel_loading"]
        sizes = [x for (_, k), x in loadings.items() if k == reliability]
        return -sum(sizes) / len(sizes)

    def _get_rel_unit(self, reliability: int) -> Value:
        """Return the unit of the terms of f, which the data identify only times the loadings.

        It stops growing where the loadings are too small to distinguish from zero.
        """
        loading = self._get_mean_loading(reliability)
        information = self._people.information[reliability].sum()
        return 0.3 / np.sqrt(loading * loading + 10.0 / (1.0 + information))

    def _attenuate(self, reliability: int, loading: Value) -> Value:
        """Shrink `loading` by the share of a common shift that people's own u absorbs."""
        return loading / (1.0 + self._people.information[reliability].mean() * loading * loading)

    def _create_smooth(self, index: int, slope: Parameter) -> Value:
        """Create a GP's weights together with the `slope` of its linear part, and return that."""
        smooth, k = self._spec.smooths[index], slope.row
        amplitude, length = (
            self._sampled[x][index, 0] for x in ("gp_amplitude", "gp_length_scale")
        )
        sds = compute_weight_sds(amplitude, length, smooth.m, smooth.boundary)
        # A slope with a normal prior is one more basis function.
        is_normal = slope.prior.family == "Normal"
        sds.append(slope.prior.arguments["sigma"] if is_normal else 0.0)
        # A tied curve is informed by every group.
        people = self._spec.pooled.people if slope.label else self._spec.people
        information = self._people.information[k].sum() * len(people) / len(self._spec.people)
        typical = self._people.log_scale_sd[k]
        features = compute_gp_features(
            smooth, people, information * typical * self._attenuate(k, typical)
        )
        # Halved, since the GP's input is a factor score that is itself uncertain.
        loading = self._get_mean_loading(k)
        precision = 0.5 * information * loading * self._attenuate(k, loading) + 1.0
        name = self._spec.smooth_names[index] + self._spec.suffix
        *weights, last = reparameterize_gp_weights(self._backend, name, sds, features, precision)
        self._gp_weights[index] = weights
        if is_normal:
            return slope.prior.arguments["mu"] + last
        return self._backend.create_parameter(slope, unit=self._get_rel_unit(k))

    def create_effects(self, site: EffectSite) -> list[Vector]:
        """Create the GP weights or the group effects."""
        if site.name == "gp_weight":
            return [weights for _, weights in sorted(self._gp_weights.items())]
        return [self._create_group_effects(g, sd) for g, sd in enumerate(site.sds)]

    def _create_group_effects(self, index: int, sd: Value) -> Vector:
        """Standardize each effect by a normal approximation to its conditional posterior."""
        grouping, codes = self._spec.groupings[index], self._spec.people.groups[:, index]
        k = grouping.reliability
        people, effects, level_count = self._people, [], len(grouping.levels)
        if k is None:
            # A score is the effect and the person's own disturbance, both rescaled, plus error.
            loading = 1.0 / np.sqrt(1.0 + sd * sd)
            gain = sd * loading / (loading * loading + people.score_variance[grouping.factor])
            statistics = people.score[grouping.factor], np.ones(len(codes))
        else:
            loading = self._get_mean_loading(k)
            gain = sd * self._attenuate(k, loading)
            centered = (
                people.information_vector[k] - people.information[k] * people.log_scale_mean[k]
            )
            statistics = centered, people.information[k]
        totals = (np.bincount(codes, x, level_count) for x in statistics)
        # A factor's effects correlate with the slopes of predictors that vary between the levels.
        preconditioned = k is None and level_count <= _MAX_PRECONDITIONED_LEVEL_COUNT
        for shift, information in zip(*totals, strict=True):
            z = self._backend.create_coordinate(
                self._spec.grouping_names[index], preconditioned=preconditioned
            )
            scale = 1.0 / np.sqrt(1.0 + (gain * sd * loading) * information)
            standardized = scale * (z + scale * gain * shift)
            self._backend.terms.append(np.log(scale) - 0.5 * (standardized * standardized))
            effects.append(sd * standardized)
        return effects
