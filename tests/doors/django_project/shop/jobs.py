import time

import django

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task

order = []


@task
def add(a, b=0):
    order.append(a)
    return (a + b,)


@task(queue_name="mail")
async def later(value):
    return value


@task
def broken():
    raise KeyError("gone")


@task
def unwritable():
    return float("nan")


@task(takes_context=True, backend="patient", queue_name="anything")
def flaky(context, sleep=0):
    assert (
        context.task_result.status == flaky.get_result(context.task_result.id).status == "RUNNING"
    )
    if context.attempt == 1:
        for _ in range(sleep * 100):
            time.sleep(0.01)
        raise ValueError
    return context.attempt
