"""Trains with Lightning and logs each step's rows: DATA_DIR OUT PROCESSES STEPS [CHECKPOINT]."""

import json
import sys

import lightning
import torch

import nsynth_windowed as nw

data_dir, out, processes, steps, *checkpoint = sys.argv[1:]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(5120, 1)

    def training_step(self, batch):
        with open(f"{out}/{self.global_rank}.jsonl", "a") as log:
            print(json.dumps([self.global_step, batch["index"].tolist()]), file=log)
        return self.layer(batch["audio"]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


windows = nw.windows("w5120_h2048_demo", "valid", data_dir=data_dir, features=["audio", "index"])
saving = lightning.pytorch.callbacks.ModelCheckpoint(
    out, "{step}", every_n_train_steps=1, save_top_k=-1
)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=int(processes),
    strategy="ddp" if int(processes) > 1 else "auto",
    max_epochs=2,
    max_steps=int(steps),
    callbacks=[saving],
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(
    Model(),
    windows.batches(160, seed=0, epochs=2).to_torch(),
    ckpt_path=next(iter(checkpoint), None),
)
