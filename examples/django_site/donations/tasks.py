import django

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task
def send_receipt(email: str) -> None:
    print(f"A receipt for {email}")
