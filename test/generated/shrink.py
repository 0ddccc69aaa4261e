"""Finds the choices that a failure depends on, by making the others plain."""


def shrink(failures, generate, check):
    """`failures` are samples with their results. Returns smaller samples with the same results."""
    samples = [sample for sample, _ in failures]
    results = [result for _, result in failures]

    def with_plain(sample, topics):
        return generate(sample.seed, sample.number, sample.choices.plain | set(topics))

    def still_failing(trials):
        """Of pairs of an index and topics, those that fail as before with the topics plain."""
        found = check([with_plain(samples[index], topics) for index, topics in trials])
        return [
            (index, topics)
            for (index, topics), (outcome, lines) in zip(trials, found, strict=True)
            if (outcome, lines[:1]) == (results[index][0], results[index][1][:1])
        ]

    suspects = {index: list(sample.choices.made) for index, sample in enumerate(samples)}
    while singles := [(index, [topic]) for index in suspects for topic in suspects[index]]:
        suspects = {}
        for index, topics in still_failing(singles):
            suspects.setdefault(index, []).extend(topics)
        # Topics that can each go alone can usually go together. If not, one goes at a time.
        together = dict(still_failing(list(suspects.items())))
        for index, topics in suspects.items():
            samples[index] = with_plain(samples[index], together.get(index, topics[:1]))
            suspects[index] = [topic for topic in topics if topic in samples[index].choices.made]
    return list(zip(samples, results, strict=True))
