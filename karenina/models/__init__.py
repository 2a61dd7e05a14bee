"""One call to one model: transports, retries, errors and prices."""
