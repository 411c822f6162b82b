"""A ROS node that shares no code with ours, and does what a test writes to it, a JSON list a line.

python -m ros_peer rospy|rclpy|cyclone|fastdds [the library that fastdds.cpp was built into]
"""

import importlib
import json
import sys
import threading
import time

# Each is imported only when it is used, since ROS's Python lacks Cyclone's binding.
KINDS = {
    "rospy": ("clients", "Rospy"),
    "rclpy": ("clients", "Rclpy"),
    "cyclone": ("middlewares", "Cyclone"),
    "fastdds": ("middlewares", "FastDds"),
}
PERIOD_SEC = 0.02


class Peer:
    def __init__(self, ros):
        self.ros, self.lock = ros, threading.Lock()
        self.senders, self.removers, self.streams, self.heard, self.answers = {}, {}, {}, {}, {}
        self.manager = None
        threading.Thread(target=self.repeat, daemon=True).start()

    def advertise(self, topic, kind, qos=""):
        self.senders[topic], self.removers[topic] = self.ros.advertise(topic, kind, qos)

    def publish(self, topic, *messages):
        for fields in messages:
            self.senders[topic](fields)

    def stream(self, topic, *messages):
        """From now on these, over and over."""
        self.streams[topic] = messages

    def subscribe(self, topic, kind, *qos):
        heard = self.heard[topic] = []
        self.removers[topic] = self.ros.subscribe(topic, kind, heard.append, *qos)

    def serve(self, name, kind, response):
        heard, self.answers[name] = self.heard.setdefault(name, []), response

        def answer(_):
            heard.append({})
            while (response := self.answers[name]) is None:
                time.sleep(0.01)
            return response

        self.removers[name] = self.ros.serve(name, kind, answer)

    def answer(self, name, response):
        """With None, a request waits."""
        self.answers[name] = response

    def received(self, name):
        return self.heard[name]

    def film(self, topic, height, width, qos):
        self.advertise(topic, "sensor_msgs/Image", qos)
        sizes = {"height": height, "width": width, "step": 3 * width}
        self.stream(topic, sizes | {"encoding": "rgb8", "data": bytes(3 * width * height)})

    def manage(self, namespace, release="jazzy", skew_sec=0, sag=0):
        from ros_peer.controllers import Manager

        self.manager = Manager(self.ros, namespace, release, skew_sec, sag)

    def load(self, name, plugin, parameters):
        self.manager.load(name, plugin, parameters)

    def switch(self, name, state):
        self.manager.controllers[name].state = state

    def written(self, name):
        return self.manager.controllers[name].written

    def remove(self, *names):
        if self.manager and not names:
            self.manager.remove()
            self.manager = None
        for name in names or list(self.removers):
            self.streams.pop(name, None)
            self.removers.pop(name)()

    def repeat(self):
        while True:
            time.sleep(PERIOD_SEC)
            with self.lock:
                for topic, messages in self.streams.items():
                    self.publish(topic, *messages)
                if self.manager:
                    self.manager.update(PERIOD_SEC)


if __name__ == "__main__":
    module, name = KINDS[sys.argv[1]]
    peer = Peer(getattr(importlib.import_module(f"ros_peer.{module}"), name)(*sys.argv[2:]))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        with peer.lock:
            print(json.dumps(getattr(peer, method)(*arguments)), flush=True)
