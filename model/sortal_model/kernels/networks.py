"""LSTM-GAT's layers, over words that lie end to end with no padding. A row's arithmetic is the same in any batch."""

import numpy as np

from sortal_model.kernels import Float32, Int8Matrix, Int64, Matrix, inlined, kernel

# A tile of sums this large fits in a processor's 16 vector registers, beside the numbers that go into it.
TILE_ROWS, TILE_COLUMNS = 5, 16
STATE_UNIT = 1 << 14  # a state is within ±1, and is this many times as large where it meets 8-bit weights
_ROWS_AT_ONCE = 2 * TILE_ROWS
_HALF = np.float32(0.5)
_SLOPE = np.float32(0.2)  # GATConv's, below zero
# e to this power is finite in float32, and so large that a word's own weight no longer counts.
_LARGEST_EXPONENT = np.float32(60)


def multiply_tile(inputs: Matrix, panels: Matrix, products: Matrix, row: int, panel: int) -> None:
    """Fills the tile of `products` that starts at `row` and has that panel's columns. `simd.py` implements it."""
    raise NotImplementedError("only a kernel can call this")


@inlined
def _multiply(inputs: Matrix, panels: Matrix, products: Matrix) -> None:
    for first in range(0, len(inputs), _ROWS_AT_ONCE):
        for panel in range(len(panels)):
            for row in range(first, min(first + _ROWS_AT_ONCE, len(inputs)), TILE_ROWS):
                multiply_tile(inputs, panels, products, row, panel)


@kernel
def product(inputs: Matrix, panels: Matrix) -> Matrix:
    """[rows, panels * TILE_COLUMNS]. A panel is [in_width, TILE_COLUMNS] of the weights, flattened."""
    products = np.empty((len(inputs), len(panels) * TILE_COLUMNS), np.float32)
    _multiply(inputs, panels, products)
    return products


@inlined
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, to within 7e-6. The library's would be called for one number at a time."""
    f = np.float32
    x = min(f(6.297), max(f(-6.297), x))  # where the fraction reaches 1
    q = x * x
    above = (((q + f(990)) * q + f(135135)) * q + f(4729725)) * q + f(34459425)
    return x * above / ((((f(45) * q + f(13860)) * q + f(945945)) * q + f(16216200)) * q + f(34459425))


@inlined
def _step(gates: Float32, scales: Float32, of_word: Float32, of_place: Float32, cell: Float32) -> None:
    """Takes the last state's products in `gates`, and leaves the next state at its start.

    sigmoid(x) is (1 + tanh(x / 2)) / 2, and the weights have been halved for that.
    """
    for n in range(len(gates)):
        gates[n] = _tanh(gates[n] * scales[n] + of_word[n] + of_place[n])
    units = len(cell)
    enter, forget, new, leave = gates, gates[units:], gates[2 * units :], gates[3 * units :]
    for n in range(units):
        cell[n] = (enter[n] * _HALF + _HALF) * new[n] + (forget[n] * _HALF + _HALF) * cell[n]
    for n in range(units):
        gates[n] = (leave[n] * _HALF + _HALF) * _tanh(cell[n])


@kernel
def lstm(
    of_types: Matrix,
    types: Int64,
    of_places: Matrix,
    places: Int64,
    panels: Matrix,
    rounded_panels: Int8Matrix,
    scales: Float32,
    bounds: Int64,
    backward: int,
    width: int,
    states: Matrix,
) -> None:
    """Fills one direction's `width` columns of `states`, for rows of words that are none of them empty.

    `of_types` and `of_places` are the inputs' products with the gates, [any, 4 * units]. The last state's are made
    with `rounded_panels` if there are any. Several rows are read side by side, each in a lane, to fill a tile.
    """
    units, next_row = len(scales) // 4, 0
    gates, cells = (
        np.empty((_ROWS_AT_ONCE, 4 * units), np.float32),
        np.empty((_ROWS_AT_ONCE, units), np.float32),
    )
    last, rounded = np.zeros((_ROWS_AT_ONCE, units), np.float32), np.zeros((_ROWS_AT_ONCE, units), np.int16)
    word_in, left_in = np.zeros(_ROWS_AT_ONCE, np.int64), np.zeros(_ROWS_AT_ONCE, np.int64)
    while True:
        lanes = 0
        for lane in range(_ROWS_AT_ONCE):
            if not left_in[lane] and next_row + 1 < len(bounds):
                word_in[lane] = bounds[next_row + backward] - backward
                left_in[lane] = bounds[next_row + 1] - bounds[next_row]
                last[lane], rounded[lane], cells[lane] = 0, 0, 0
                next_row += 1
            if left_in[lane]:
                lanes = lane + 1
        if not lanes:
            return
        if len(rounded_panels):
            _multiply(rounded[:lanes], rounded_panels, gates)
        else:
            _multiply(last[:lanes], panels, gates)
        for lane in range(lanes):
            if left_in[lane]:
                word = word_in[lane]
                _step(gates[lane], scales, of_types[types[word]], of_places[places[word]], cells[lane])
                _keep(gates[lane], last[lane], rounded[lane], states[word, backward * width :], width)
                word_in[lane] += 1 - 2 * backward
                left_in[lane] -= 1


@inlined
def _keep(state: Float32, last: Float32, rounded: Float32, output: Float32, width: int) -> None:
    for n in range(len(last)):
        last[n], rounded[n] = state[n], np.int32(state[n] * np.float32(STATE_UNIT))
    for n in range(width):
        output[n] = state[n]


@inlined
def _score(source: np.float32, target: np.float32) -> np.float32:
    return max(source + target, _SLOPE * (source + target))


@inlined
def _weigh(sources: Matrix, targets: Matrix, head_of: Int64, up: Matrix, down: Matrix, own: Matrix) -> None:
    """Each word's attention to its head, its head's to it, and its own to itself, which must start as 1.

    Softmax is taken relative to the listener's score for itself.
    """
    for word, head in enumerate(head_of):
        for n in range(own.shape[1] if head != word else 0):
            source, target, their_source, their_target = (
                sources[word, n],
                targets[word, n],
                sources[head, n],
                targets[head, n],
            )
            up[word, n] = np.exp(
                min(_score(their_source, target) - _score(source, target), _LARGEST_EXPONENT)
            )
            down[word, n] = np.exp(
                min(_score(source, their_target) - _score(their_source, their_target), _LARGEST_EXPONENT)
            )
            own[word, n] += up[word, n]
            own[head, n] += down[word, n]
    for word, head in enumerate(head_of):
        for n in range(own.shape[1]):
            up[word, n] /= own[word, n]
            down[word, n] /= own[head, n]


@inlined
def _mix(messages: Matrix, head_of: Int64, up: Matrix, down: Matrix, totals: Matrix, heard: Matrix) -> None:
    width = np.uint64(heard.shape[1] // up.shape[1])
    for word, head in enumerate(head_of):
        said, theirs, to_word, to_head = messages[word], messages[head], heard[word], heard[head]
        for each in range(up.shape[1]):
            own, upward, first = np.float32(1) / totals[word, each], up[word, each], np.uint64(each) * width
            for n in range(first, first + width):
                to_word[n] += own * said[n] + upward * theirs[n]
        for each in range(up.shape[1]):
            downward, first = down[word, each], np.uint64(each) * width
            for n in range(first, first + width):
                to_head[n] += downward * said[n]


@kernel
def attend(projected: Matrix, head_of: Int64, bias: Float32, heads: int) -> tuple[Matrix, Matrix, Matrix]:
    """Graph attention over trees, in which a root is its own head.

    `projected` has each word's message, and then its `heads` scores as a source and as a target. It gives what each
    word heard, and, as [words, heads], its attention to its head and its head's to it.
    """
    words, width = len(projected), len(bias)
    up, down = np.zeros((words, heads), np.float32), np.zeros((words, heads), np.float32)
    totals, heard = np.ones((words, heads), np.float32), np.empty((words, width), np.float32)
    for word in range(words):
        for n in range(width):
            heard[word, n] = bias[n]
    _weigh(projected[:, width:], projected[:, width + heads :], head_of, up, down, totals)
    _mix(projected, head_of, up, down, totals, heard)
    return heard, up, down


@kernel
def pool(nodes: Matrix, texts: Int64, takes_mean: int, pooled: Matrix) -> None:
    """Joins each node to its text's row of `pooled`, as a sum or a maximum."""
    for node, text in enumerate(texts):
        state, joined = nodes[node], pooled[text]
        for n in range(len(joined)):
            joined[n] = joined[n] + state[n] if takes_mean else max(joined[n], state[n])


@kernel
def count_maxima(nodes: Matrix, texts: Int64, pooled: Matrix, counts: Matrix) -> None:
    """Adds how many nodes reach each of the maxima in `pooled`."""
    for node, text in enumerate(texts):
        state, maxima, count = nodes[node], pooled[text], counts[text]
        for n in range(len(maxima)):
            count[n] += np.float32(state[n] == maxima[n])


@kernel
def credit_for_maxima(nodes: Matrix, texts: Int64, pooled: Matrix, worth: Matrix) -> Float32:
    """[nodes] the worth of the maxima that each reaches."""
    credit = np.zeros(len(nodes), np.float32)
    for node, text in enumerate(texts):
        state, maxima, total = nodes[node], pooled[text], np.float32(0)
        for n in range(len(maxima)):
            total += worth[text, n] * np.float32(state[n] == maxima[n])
        credit[node] = total
    return credit
