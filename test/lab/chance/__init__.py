"""Links and loads drawn at random, to find where Lanes does worse than stock."""
