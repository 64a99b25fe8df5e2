"""OpenTelemetry spans, which are made from stories once they have ended."""
