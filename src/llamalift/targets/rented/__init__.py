"""Machines that are rented from a cloud. `target.RentedTarget` joins the files here."""
