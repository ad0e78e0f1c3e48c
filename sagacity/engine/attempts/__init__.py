"""Running the attempts of workflow runs: their claims, leases, queues and permits."""
