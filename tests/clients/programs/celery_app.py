"""Celery reads CELERY_BROKER_URL and CELERY_RESULT_BACKEND itself."""

from celery import Celery

from tests.clients.programs import jobs

app = Celery()
square = app.task(jobs.square)
total = app.task(jobs.total)
pass_gate = app.task(jobs.pass_gate)
record = app.task(jobs.record)
