import numpy as np

from examples import experts


def test_the_loss_falls_although_an_expert_sometimes_gets_no_rows(local_client):
    losses, shares = zip(*experts.train(local_client, 200))
    assert np.mean(losses[-20:]) < np.mean(losses[:20]) / 2
    assert {0, 1, 2} <= {last for *_, last in shares}
