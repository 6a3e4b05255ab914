"""Prints what TensorBoard reads in a folder, as {tag: [[step, value], ...]}. Needs its environment."""

import json
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

# Without purging, which would hide doubled points.
events = EventAccumulator(sys.argv[1], {"scalars": 0, "histograms": 0}, purge_orphaned_data=False).Reload()
found = {
    tag: [[point.step, point.value] for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]
}
for tag in events.Tags()["histograms"]:
    found[tag] = [[point.step, point.histogram_value.__dict__] for point in events.Histograms(tag)]
json.dump(found, sys.stdout)
