"""Comparing the images of an engine, and listing them."""

from datetime import datetime, timedelta, timezone

from imagegate.engine.store.difference import first_difference
from imagegate.engine.store.housekeeping import tagged_images


def test_the_first_file_that_differs_is_named_with_its_layer(engine, derive):
    def image(steps="COPY same /\nCOPY other /", **files):
        return engine.inspect(derive(steps, {"same": b"0", **files}, base="scratch"))

    one, two = image(other=b"1"), image(other=b"22")
    assert first_difference(engine, one, one) is None
    assert first_difference(engine, one, two) == "/other (layer 2) differs in its content"
    renamed = image("COPY same /\nCOPY another /", another=b"1")
    assert first_difference(engine, one, renamed) == "/another (layer 2) is in one build only"


def test_an_image_is_listed_with_the_time_at_which_it_was_named(engine, derive):
    name = derive("COPY file /", {"file": b"1"}, base="scratch")
    (found,) = tagged_images(engine, name)
    assert found.time > datetime.now(timezone.utc) - timedelta(days=1)
