"""How a search spends its budget: on knobs, autoschedulers, rules and mutations."""
