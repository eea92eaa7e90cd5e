"""The parts of the section on whole pages: two sites, four ways to serve them, and three kinds of traffic."""
