"""Weighted choices, drawn from a seed."""

import random


class Topic:
    """The options of one choice, each a name with a weight. The first is the plainest."""

    def __init__(self, name, weights=None):
        self.name = name
        self.weights = dict(weights or {})
        self.writers, self.conditions = {}, {}

    def option(self, weight, when=None):
        """Adds the decorated function as an option, for the situations that `when` accepts."""

        def add(writer):
            name = writer.__name__.strip("_")
            self.weights[name], self.writers[name] = weight, writer
            if when:
                self.conditions[name] = when
            return writer

        return add


class Choices:
    """One class's choices. Each topic has its own stream, so a new topic disturbs no other."""

    def __init__(self, seed, plain=frozenset()):
        self.seed = seed
        self.plain = plain  # The topics that always take their first option.
        self.streams = {}
        self.made = {}  # By topic, the options taken other than the first.

    def stream(self, name):
        if name not in self.streams:
            self.streams[name] = random.Random(f"{self.seed}/{name}")
        return self.streams[name]

    def pick(self, name, weights):
        """One key of `weights`. A weight of zero or False rules an option out."""
        options = [option for option, weight in weights.items() if weight]
        if name in self.plain:
            return options[0]
        (option,) = self.stream(name).choices(options, [weights[each] for each in options])
        if option != options[0] and option not in self.made.setdefault(name, []):
            self.made[name].append(option)
        return option

    def chance(self, name, percent):
        return self.pick(name, {"no": 100 - percent, "yes": percent}) == "yes"

    def choose(self, topic, *situation):
        """The name of an option that is possible in the situation."""
        weights = {
            name: weight
            for name, weight in topic.weights.items()
            if name not in topic.conditions or topic.conditions[name](*situation)
        }
        return self.pick(topic.name, weights)

    def write(self, topic, *situation):
        """Chooses an option and calls it."""
        return topic.writers[self.choose(topic, *situation)](*situation)

    def shuffled(self, name, items):
        return self.stream(name).sample(list(items), len(items))

    def __str__(self):
        return "; ".join(f"{name}: {', '.join(map(str, made))}" for name, made in self.made.items())
