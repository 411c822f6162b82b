"""Every run of the results page. The learner was tuned on other seeds."""

TASKS = ("throw", "pen-cap", "box-open")
SEEDS = (201, 202, 203, 204, 205)
LATENCIES_MS = (0, 100, 200, 300, 400)
METAWORLD = {"pick-place": 0.2, "push": 0.2, "peg-insert-side": 0.1}  # and each base's error
RACE_WARMUP, RACE_LENGTH = 5, 300

# The module, the function, how many seeds, and the arguments after the seed.
_EXPERIMENTS = (
    *(("experiments", "unaided", 5, task) for task in TASKS),
    *(("experiments", "metaworld", 3, task) for task in METAWORLD),
    *(("experiments", "short", 5, task) for task in TASKS),
    ("experiments", "late", 5),
    *(
        ("experiments", "race", 5, task, helper)
        for task in TASKS
        for helper in ("operator", "nobody")
    ),
    *(("experiments", "latency", 3, ms) for ms in LATENCIES_MS),
    *(("ablations", "waiting", 3, rows) for rows in (6, 32)),
    *(("ablations", name, 3) for name in ("paused", "whole_chunk", "no_committed", "literal")),
    ("peer", "td3", 3),
)

# By name, such as "unaided throw 201".
RUNS = {
    " ".join(map(str, (function, *rest, seed))): (module, function, seed, *rest)
    for module, function, count, *rest in _EXPERIMENTS
    for seed in SEEDS[:count]
}
# The first seed also runs without verdicts, and tests the vision-language model.
RUNS |= {
    f"classifier {task} {seed}": ("experiments", "classifier", seed, task, seed == SEEDS[0])
    for task, count in (("pen-cap", 3), ("box-open", 1))
    for seed in SEEDS[:count]
}
