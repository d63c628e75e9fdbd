"""Array functions: fusion, registration, tone mapping and network input encoding."""
