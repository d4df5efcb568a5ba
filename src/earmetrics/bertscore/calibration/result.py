"""The result of calibrating AudioBERTScore against listeners."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from earmetrics._utils.plotting import axes, literal
from earmetrics.bertscore.calibration.sweep import Agreement, Setting, Sweep
from earmetrics.bertscore.maths import Scores


@dataclass(frozen=True)
class Calibration:
    """How each setting agrees with ratings, and the best one.

    Attributes:
        best: The setting chosen on all the pairs.
        cross_validated: The figures to report for it: each pair scored with a setting chosen without its reference.
        in_sample: Its own figures on the pairs that chose it, which flatter it.
        preset: The extractor's default setting.
        preset_agreement: The figures to beat.
        fold_settings: Each fold's choice. If they differ widely, the data does not settle the setting.
        pearson: Over all pairs, at every (layer, score, p, lam). The scores are precision, recall and F1.
        spearman: Likewise.
        sweep: Has the grid's `layers`, `powers` and `lams`, and `scores(setting)` for each pair's score.
        options: The extractor's options, as they were given.
        provenance: The weights' identity and the package version.
    """

    best: Setting
    cross_validated: Agreement
    in_sample: Agreement
    preset: Setting
    preset_agreement: Agreement
    fold_settings: tuple[Setting, ...]
    pearson: Tensor = field(repr=False)
    spearman: Tensor = field(repr=False)
    sweep: Sweep = field(repr=False)
    options: dict[str, Any] = field(repr=False)
    provenance: dict[str, Any] = field(repr=False)

    def kwargs(self) -> dict[str, Any]:
        """The arguments of an `AudioBERTScore` with the best setting."""
        return {**self.options, **self.best._asdict()}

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

    def plot_map(self, ax: Any = None) -> tuple[Any, Any]:
        """Draw Pearson's correlation over p and lambda, at the best setting's layer and score."""
        figure, ax = axes(ax)
        table = self.pearson[self.sweep.layers.index(self.best.layer), Scores._fields.index(self.best.score)]
        figure.colorbar(ax.imshow(table.T, origin="lower", aspect="auto"), ax=ax, label="Pearson, in sample")
        ax.set_xticks(range(len(self.sweep.powers)), [f"{p:g}" for p in self.sweep.powers])
        ax.set_yticks(range(len(self.sweep.lams)), [f"{lam:g}" for lam in self.sweep.lams])
        ax.set(xlabel="p", ylabel="λ", title=f"Layer {literal(self.best.layer)}, {self.best.score}")
        return figure, ax
