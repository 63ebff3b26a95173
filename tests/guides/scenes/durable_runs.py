def check(output, requests):
    assert output.count("Billing") == 1
    assert len(requests) == 1  # the replay asks no model
