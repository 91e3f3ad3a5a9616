"""A model that records which steps it is given. As a script, it trains on two processes."""

import json
import sys
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader

import nsynth_windowed as nw


def batches(windows, **options):
    """Three epochs of five steps."""
    return windows.batches(160, **{"seed": 0, "epochs": 3, "features": "index"} | options)


class Model(lightning.LightningModule):
    """It makes its loaders anew whenever Lightning asks, as most modules do."""

    def __init__(self, windows, validates=True, estimates=False, **options):
        super().__init__()
        self.windows, self.estimates, self.options = windows, estimates, options
        self.layer, self.lr = torch.nn.Linear(1, 1), 1e-9
        self.trained, self.validated = [], []
        if not validates:
            self.validation_step = None

    def train_dataloader(self):
        return batches(self.windows, **self.options).to_torch()

    def val_dataloader(self):
        return self.windows.eval_batches(500, features="index").to_torch()

    def training_step(self, batch):
        self.trained.append(batch["index"].tolist())
        return self.layer(torch.ones(1)).square().sum()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated += batch["index"][batch["mask"]].tolist()

    def configure_optimizers(self):
        if self.estimates:
            self.estimate = self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), self.lr)


def every_step(folder):
    return lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", every_n_train_steps=1, save_top_k=-1
    )


def on_two_processes(data_dir, out):
    windows, seen = nw.windows("w5120_h2048_demo", "valid", data_dir=data_dir), {}

    def fit(name, loader=None, checkpoint=None, max_epochs=3, callbacks=(), **options):
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy="ddp",
            max_epochs=max_epochs,
            default_root_dir=out / name,
            callbacks=list(callbacks),
        )
        model = Model(windows, **options)
        if loader is not None:
            model.train_dataloader = lambda: loader
        trainer.fit(model, ckpt_path=checkpoint)
        seen[name] = model.trained
        return model

    seen["validated"] = fit("whole", callbacks=[every_step(out)]).validated
    fit("midway", checkpoint=out / "step=7.ckpt", estimates=True)
    fit("first epoch", max_epochs=1)
    fit("after it", checkpoint=next((out / "first epoch").rglob("*.ckpt")))

    rank, one_epoch = torch.distributed.get_rank(), batches(windows, epochs=1)
    own = batches(windows, epochs=1, host=rank, hosts=2)
    loaders = {
        "no workers": DataLoader(one_epoch, None),
        "forked workers": DataLoader(one_epoch, None, num_workers=2),
        "own rows": DataLoader(own, None, num_workers=2),
    }
    for name, loader in loaders.items():
        fit(name, loader, max_epochs=1)
    spawning = DataLoader(one_epoch, None, num_workers=1, multiprocessing_context="spawn")
    seen["a spawned worker"] = [batch["index"].tolist() for batch in spawning]

    alone = windows.eval_batches(500, host=0, hosts=1, features="index").to_torch()
    seen["alone"] = [row for batch in alone for row in batch["index"][batch["mask"]].tolist()]
    seen["as NumPy"] = [batch["index"].tolist() for batch in one_epoch]
    try:
        list(batches(windows, hosts=2).to_torch())
    except nw.UsageError as error:
        seen["hosts without host"] = str(error)
    (out / f"{rank}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    on_two_processes(sys.argv[1], Path(sys.argv[2]))
