"""The running model: warm-up, the clock, decay, schedules, accounts, and the loop over a source."""
