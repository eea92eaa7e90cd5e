from example_project.flights.columns import FlightColumns


class Flight(FlightColumns):
    pass
