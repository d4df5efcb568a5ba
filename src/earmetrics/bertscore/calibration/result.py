"""The result of calibrating AudioBERTScore against listeners."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from earmetrics._utils.plotting import axes, literal
from earmetrics._utils.results import Result
from earmetrics._utils.statistics import Estimate
from earmetrics.bertscore.calibration.sweep import Agreement, Objective, Setting, Sweep
from earmetrics.bertscore.maths import Scores

_TIE = 1e-6


@dataclass(frozen=True, eq=False)
class Calibration(Result):
    """How each setting agrees with ratings, and which one to use.

    Attributes:
        best: The tuned setting, chosen on all the pairs. `chosen` is this only if `tuning_won`.
        cross_validated: The figures to report for it: each pair scored with a setting chosen without its reference.
        in_sample: Its own figures on the pairs that chose it, which flatter it.
        preset: The extractor's default setting.
        preset_agreement: The figures to beat.
        gain: The objective's `cross_validated` less the preset's, with a paired interval.
        fold_settings: Each fold's choice. If they differ widely, the data does not settle the setting.
        pearson: Over all pairs, at every (layer, score, p, lam). The scores are precision, recall and F1.
        spearman: Likewise.
        objective: The correlation that decides.
        ratings: Each pair's.
        others: Where several extractors were compared, the results of those that lost, best first.
        sweep: Has the grid's `layers`, `powers` and `lams`, and `scores(setting)` for each pair's score.
        options: The extractor's options, as they were given.
        provenance: The weights' identity and the package version.
    """

    best: Setting
    cross_validated: Agreement
    in_sample: Agreement
    preset: Setting
    preset_agreement: Agreement
    gain: Estimate
    fold_settings: tuple[Setting, ...]
    pearson: Tensor = field(repr=False)
    spearman: Tensor = field(repr=False)
    objective: Objective
    ratings: Tensor = field(repr=False)
    others: tuple[Calibration, ...] = field(repr=False)
    sweep: Sweep = field(repr=False, compare=False)
    options: dict[str, Any] = field(repr=False)
    provenance: dict[str, Any] = field(repr=False)

    @property
    def tuning_won(self) -> bool:
        """Whether `best` agrees, and beats the preset by more than noise, on references that did not choose it."""
        return self.gain.low > _TIE and self.cross_validated.estimate(self.objective).low > 0

    @property
    def chosen(self) -> Setting:
        """The setting to use."""
        return self.best if self.tuning_won else self.preset

    @property
    def chosen_agreement(self) -> Agreement:
        """The figures to report for it."""
        return self.cross_validated if self.tuning_won else self.preset_agreement

    @property
    def verdict(self) -> str:
        """Which setting to use and why, in a sentence."""
        tuned, preset = (figures.on(self.objective) for figures in (self.cross_validated, self.preset_agreement))
        name, measure = self.provenance["extractor"], f"{self.objective.capitalize()} correlation"
        if not self.chosen_agreement.estimate(self.objective).low > 0:
            choice = f"No setting of {name} is shown to agree with these ratings: the preset's {measure} is "
            reason = f"{self.preset_agreement.estimate(self.objective)}, and tuning reached {tuned:.3f} out of sample"
        elif self.tuning_won:
            choice = f"Use {name} with the tuned setting ({self.best}): its {measure} out of sample is {tuned:.3f}"
            reason = f", against the preset's {preset:.3f}"
        else:
            choice = f"Keep the preset of {name} ({self.preset}): its {measure} is {preset:.3f}"
            reason = f", and tuning reached {tuned:.3f} out of sample, which is no gain beyond noise"
        rivals = (f"{o.provenance['extractor']} reached {o.chosen_agreement.on(o.objective):.3f}" for o in self.others)
        return "; ".join([choice + reason, *rivals]) + "."

    def kwargs(self) -> dict[str, Any]:
        """The arguments of an `AudioBERTScore` with the chosen setting."""
        setting = self.chosen._replace(p=self.preset.p) if self.chosen.lam == 1 else self.chosen
        return {**self.options, **setting._asdict()}

    def by_layer(self) -> tuple[Tensor, Tensor]:
        """Pearson's and Spearman's correlation at (layer, score), with the maximum alone."""
        plain = self.sweep.lams.index(1)
        return self.pearson[:, :, 0, plain], self.spearman[:, :, 0, plain]

    def plot(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw the correlation against the layer, with the maximum alone."""
        figure, ax = axes(ax)
        depth = range(len(self.sweep.layers))
        for name, style, table in zip(("Pearson", "Spearman"), ("o-", "--"), self.by_layer(), strict=True):
            for k, score in enumerate(Scores._fields):
                ax.plot(depth, table[:, k], style, color=f"C{k}", markersize=3, label=f"{score}, {name}")
        ax.set_xticks(depth, map(literal, self.sweep.layers))
        ax.set(xlabel="Layer", ylabel="Correlation with listeners")
        ax.legend(ncols=2, fontsize="small")
        return figure, ax

    def plot_scores(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw each pair's score under the chosen setting against its rating."""
        figure, ax = axes(ax)
        ax.scatter(self.ratings, self.sweep.scores(self.chosen), s=14, alpha=0.6)
        title = literal(f"{self.provenance['extractor']}: {self.chosen}")
        ax.set(xlabel="Listeners' rating", ylabel="AudioBERTScore")
        ax.set_title(f"{title}\nSpearman {self.chosen_agreement.spearman}", fontsize="medium")
        return figure, ax

    def plot_map(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw Pearson's correlation over p and lambda, at the best setting's layer and score."""
        figure, ax = axes(ax)
        table = self.pearson[self.sweep.layers.index(self.best.layer), Scores._fields.index(self.best.score)]
        figure.colorbar(ax.imshow(table.T.numpy(), origin="lower", aspect="auto"), ax=ax, label="Pearson, in sample")
        ax.set_xticks(range(len(self.sweep.powers)), [f"{p:g}" for p in self.sweep.powers])
        ax.set_yticks(range(len(self.sweep.lams)), [f"{lam:g}" for lam in self.sweep.lams])
        ax.set(xlabel="p", ylabel="λ", title=f"Layer {literal(self.best.layer)}, {self.best.score}")
        return figure, ax
