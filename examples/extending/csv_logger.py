"""A whole logger: every scalar of a run as a row of logs/metrics.csv."""

import csv

import smoothrl


class CsvLogger(smoothrl.Logger):
    def __init__(self, run):
        self.file = (run.log_dir / "metrics.csv").open("a", newline="")  # a resumed run goes on
        self.writer = csv.writer(self.file)

    def log(self, event):
        if isinstance(event, smoothrl.events.Metrics):
            self.writer.writerows((event.step, *scalar) for scalar in event.scalars.items())
            self.file.flush()

    def close(self):
        self.file.close()
