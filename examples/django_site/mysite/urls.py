from django.urls import path
from donations import views

urlpatterns = [path("donations", views.donate)]
