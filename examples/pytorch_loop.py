"""A PyTorch loop. Under `torch.distributed`, each process would get its own rows."""

import torch

import nsynth_windowed as nw

if __name__ == "__main__":
    torch.manual_seed(0)
    windows = nw.windows("nsynth_windowed/w5120_h2048_demo", "train", features=["audio", "family"])
    loader = windows.batches(64, seed=0, epochs=3).to_torch()
    model = torch.nn.Sequential(torch.nn.Linear(513, 64), torch.nn.ReLU(), torch.nn.Linear(64, 11))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)

    for _ in range(3):
        total = 0.0
        for batch in loader:
            spectrum = torch.fft.rfft(batch["audio"][:, 2048:3072]).abs().log1p()
            loss = torch.nn.functional.cross_entropy(model(spectrum), batch["instrument/family"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"loss {total / len(loader):.4f}")
