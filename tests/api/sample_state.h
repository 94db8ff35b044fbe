// One of everything that a checkpoint holds. tests/fixtures/state-v1 was made from it, so what
// is checked here may grow but not change.
#pragma once

void create_sample_state(void);
// It carries on from there, so it can be checked only once.
void expect_sample_state(void);
