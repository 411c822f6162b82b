"""Against the `mcap` package's own writer and reader."""

import io

from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

from smoothrl.storage.mcap_file import McapFile, read_messages

# A message's channel, time and data, and whether a chunk ends with it.
MESSAGES = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 2**63), st.binary(max_size=50), st.booleans()),
    min_size=1,
)


def ours(messages):
    file = McapFile(data := io.BytesIO())
    schema = file.add_schema("kind", "jsonschema", b"{}")
    channels = [file.add_channel(f"/{i}", "json", schema * (i > 0)) for i in range(3)]
    for i, time_ns, message, is_last in messages:
        file.add_message(channels[i], time_ns, message)
        if is_last:
            file.flush()
    file.finish()
    return data.getvalue()


def theirs(messages, **options):
    writer = Writer(data := io.BytesIO(), enable_data_crcs=True, **options)
    writer.start()
    schema = writer.register_schema("kind", "jsonschema", b"{}")
    channels = [writer.register_channel(f"/{i}", "json", schema * (i > 0)) for i in range(3)]
    for count, (i, time_ns, message, is_last) in enumerate(messages):
        writer.add_message(channels[i], time_ns, message, time_ns, count)
        if is_last:
            writer.flush()
    writer.finish()
    return data.getvalue()


@given(MESSAGES)
def test_the_package_reads_our_file_as_it_does_its_own(messages):
    def seen(data):
        reader = make_reader(io.BytesIO(data), validate_crcs=True)
        records = StreamReader(io.BytesIO(data), validate_crcs=True).records
        indexes = [r for r in records if type(r).__name__ == "MessageIndex"]
        by_time = [(channel, message) for _, channel, message in reader.iter_messages()]
        return reader.get_summary().statistics, indexes, by_time

    assert seen(ours(messages)) == seen(theirs(messages))


@given(MESSAGES, st.booleans())
def test_we_read_its_file_with_chunks_or_without(messages, use_chunking):
    data = theirs(messages, use_chunking=use_chunking)
    expected = [(f"/{i}", "kind" * (i > 0), n, m) for n, (i, _, m, _) in enumerate(messages)]
    assert list(read_messages(io.BytesIO(data), len(data))) == expected
