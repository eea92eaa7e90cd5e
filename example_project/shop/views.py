from django import forms
from django.core.paginator import Paginator
from django.db.models import Count, F, Q
from django.shortcuts import get_object_or_404, redirect, render

from example_project.shop.models import Category, Color, Product


class Search(forms.Form):
    q = forms.CharField(
        label="Search",
        max_length=100,
        widget=forms.SearchInput({"placeholder": "smith boots"}),
        required=False,
    )
    category__in = forms.MultipleChoiceField(choices=Category, required=False)
    color__in = forms.MultipleChoiceField(choices=Color, required=False)
    price__gte = forms.DecimalField(label="Price from", required=False)
    price__lte = forms.DecimalField(label="Price up to", required=False)
    order = forms.ChoiceField(choices={"price": "Cheapest first", "-price": "Dearest first"}, required=False)


def matching(search):
    """Each word must be in the product's name, or be its color."""
    return [
        Q(name__icontains=word) | Q(color=word.lower())
        if word.lower() in Color.values
        else Q(name__icontains=word)
        for word in search.split()
    ]


def facet(field, values, words, filters):
    """Each value of the field: how many products the other filters leave, and whether it is ticked."""
    others = dict(filters)
    ticked = others.pop(f"{field}__in", [])
    counts = dict(Product.objects.redis_filter(*words, **others).values_list(field).annotate(Count("pk")))
    return [(value, counts.get(value, 0), value in ticked) for value in values]


def listing(request):
    form = Search(request.GET)
    form.full_clean()
    filters = {
        name: value for name, value in form.cleaned_data.items() if value not in form[name].field.empty_values
    }
    order, words = filters.pop("order", "price"), matching(filters.pop("q", ""))
    filters["published"] = True
    products = Product.objects.redis_filter(*words, **filters).order_by(order)
    page = Paginator(products, 12).get_page(request.GET.get("page"))
    facets = {
        "category": facet("category", Category.values, words, filters),
        "color": facet("color", Color.values, words, filters),
    }
    return render(request, "shop.html", {"form": form, "page": page, "facets": facets})


def product(request, sku):
    found = get_object_or_404(Product.objects.redis_filter(published=True), sku=sku)
    return render(request, "product.html", {"product": found})


def cached(request):
    """Only the settings speak of its cache."""
    products = Product.objects.filter(published=True).order_by("pk")
    if request.method == "POST":
        chosen = products[:1] if request.POST.get("row") == "own" else products[1:2]
        Product.objects.filter(pk__in=[each.pk for each in chosen]).update(price=F("price") + 1)
        return redirect("cached")
    return render(request, "cached.html", {"product": products.first()})
