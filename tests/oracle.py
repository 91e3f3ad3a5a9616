"""The window rule and the stored order, from the docs, in plain Python integers."""

from blake3 import blake3


def window_starts(pcm, window, hop, db=60, min_db=None, pad=False):
    frames = pcm.reshape(len(pcm), -1).tolist()
    power = [sum(value * value for value in frame) for frame in frames]
    n = len(power)

    def energy(start):
        return sum(power[max(start, 0) : max(start + window, 0)])

    span, floors = range(n), []
    if db is not None:
        step = min(512, max(1, window // 2))
        levels = {centre: energy(centre - window // 2) for centre in range(0, n + 1, step)}
        floors.append(max(levels.values()) * 10 ** (-db / 10))
        sound = [centre for centre, level in levels.items() if level > floors[0]]
        if not sound:
            return []
        span = range(sound[0], min(n, sound[-1] + step))
    if min_db is not None:
        floors.append(window * len(frames[0]) * 2**30 * 10 ** (-min_db / 10))

    starts = []
    if len(span) < window:
        start = span.start
        while start > 0 and start + window > n:
            start -= 1
        starts = [start] if pad or window <= n else []
    else:
        for start in span[::hop]:
            if start + window <= span.stop or pad:
                starts.append(start)
            if start + window >= span.stop:
                break
    return [start for start in starts if all(energy(start) > floor for floor in floors)]


def key(purpose, text):
    return int.from_bytes(blake3(f"{purpose}:{text}".encode()).digest()[:8], "little")


def combine(seed, number):
    z = (seed + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def permute(index, size, seed):
    side = next(side for side in range(8, 2**16) if side * side >= size)
    while True:
        left, right = divmod(index, side)
        for turn in range(8):
            shift = (combine(seed, turn * 2**32 + right) >> 32) * side >> 32
            left, right = right, (left + shift) % side
        if (index := left * side + right) < size:
            return index
