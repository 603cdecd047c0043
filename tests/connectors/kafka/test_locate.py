"""Histories of elections that are slow to stage on brokers. The leader here answers by the rules of KIP-101 and 279."""

import random
from types import SimpleNamespace

from birchstream_connectors.kafka import KafkaOptions
from birchstream_connectors.kafka.cluster import EARLIEST, Partition
from birchstream_connectors.kafka.locate import locate
from birchstream_connectors.kafka.positions import Position


class Leader:
    """`log` has the epoch of each record."""

    options = KafkaOptions()

    def __init__(self, log, epoch):
        self.log, self.epoch = log, epoch

    def offsets(self, times):
        end = len(self.log)
        return {p: SimpleNamespace(error_code=0, offset=0 if when == EARLIEST else end) for p, when in times.items()}

    def epoch_ends(self, epochs):
        answers = {}
        for partition, asked in epochs.items():
            upto = [epoch for epoch in self.log if epoch <= asked]
            answers[partition] = SimpleNamespace(
                error_code=0, leader_epoch=max(upto, default=asked), end_offset=len(upto)
            )
        return answers


def test_reading_goes_on_exactly_where_two_logs_part():
    """Two replicas take turns to lead, and only sometimes copy the other's log first."""
    moved_back = 0
    for seed in range(500):
        chance, logs, position, read = random.Random(seed), [[], []], Position(since=EARLIEST), []
        for epoch in range(5):
            leader = chance.randrange(2)
            if chance.random() < 0.3:
                logs[leader] = logs[1 - leader][:]
            log = logs[leader]
            log += [epoch] * chance.randrange(6)
            if chance.random() < 0.3:
                continue
            partition = Partition("t", 0, None, None, epoch)
            before, (position, _) = position, locate(Leader(log, epoch), {partition: position}, [partition])[partition]
            assert position.offset == sum(ours == theirs for ours, theirs in zip(read, log, strict=False))
            moved_back += position.offset < before.offset
            read = log[: chance.randint(position.offset, len(log))]
            epochs = tuple((read[offset], offset) for offset in range(position.offset, len(read)))
            position = Position.parse(position.advanced(len(read), epochs).stored(), "t/0")
    assert moved_back > 100
