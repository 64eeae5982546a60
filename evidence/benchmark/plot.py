"""The README's figure."""

from matplotlib.figure import Figure

from evidence.benchmark.detection import POD_SIZES, RATES


def draw(stock, ours, path):
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for size, colour in zip(POD_SIZES, ["#f0a860", "#d9661f", "#8c2d04"], strict=True):
        label = f"JAX alone, {size} hosts"
        axes.plot([100 * s for s in stock[size]], "o--", color=colour, label=label)
    worst = [100 * min(shares) for shares in zip(*ours.values(), strict=True)]
    axes.plot(worst, "s-", color="#1a5fb4", linewidth=2.5, label="tpucluster, any of these")
    axes.set_xticks(range(len(RATES)), [f"{100 * rate:g}%" for rate in RATES])
    axes.set(xlabel="Metadata requests that are reset", ylabel="Pods detected correctly (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=130)
