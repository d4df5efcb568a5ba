"""Train an autoencoder in Lightning, and log three metrics of its output, its layers and its codes."""

import lightning
import torch
import torch.nn.functional as F
from autoencoder import RATE, Autoencoder, tones
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchmetrics import MetricCollection

from earmetrics import AudioBERTScore, Helicality, Probe, TokenConcentration


class Codec(lightning.LightningModule):
    def __init__(self, extractor="facebook/wav2vec2-base-960h", loaders=1):
        super().__init__()
        self.model = Autoencoder()
        quality = MetricCollection(
            {name: AudioBERTScore(extractor, sample_rate=RATE, score=name) for name in ("precision", "recall", "f1")}
        )
        helicality = Helicality(Probe(self.model, ["encoder.1", "encoder.4"], feature_axis=1))
        concentration = TokenConcentration(top_k=8, tokenizer=self.model.codes)
        # A metric pools all that it is given, so each dataloader has its own clone. Clones share their network.
        self.quality, self.helicality, self.concentration = (
            torch.nn.ModuleList(metric.clone() for _ in range(loaders))
            for metric in (quality, helicality, concentration)
        )

    def training_step(self, batch, _):
        return F.mse_loss(self.model(batch[0]), batch[0])

    def validation_step(self, batch, _, dataloader_idx=0):
        waveforms, pitch, timbre = batch
        self.quality[dataloader_idx].update(self.model(waveforms), waveforms)
        self.helicality[dataloader_idx].update(waveforms, pitch)
        self.concentration[dataloader_idx].update(waveforms, timbre)
        # Logging the objects lets Lightning compute and reset them at the end of the epoch.
        self.log_dict(self.quality[dataloader_idx])
        self.log("helicality", self.helicality[dataloader_idx])
        self.log("concentration", self.concentration[dataloader_idx])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)


def main(epochs=20, extractor="facebook/wav2vec2-base-960h", folder="results/lightning"):
    lightning.seed_everything(0)
    best = ModelCheckpoint(folder, monitor="f1", mode="max")
    trainer = lightning.Trainer(
        max_epochs=epochs, check_val_every_n_epoch=max(1, epochs // 4), callbacks=best, logger=False, devices=1
    )
    trainer.fit(Codec(extractor), DataLoader(tones(), 8, shuffle=True), DataLoader(tones((2, 5)), 24))
    print({name: round(value.item(), 3) for name, value in trainer.callback_metrics.items()})
    return best


if __name__ == "__main__":
    main()
