"""The earlier code, the final race, statistics, verdicts and recording."""
